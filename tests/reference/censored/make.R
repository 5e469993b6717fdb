# Writes the public data sets of R's survival package, and their fits by survreg.
library(survival)

datasets <- list(
  lung = with(lung, data.frame(y = time, event = status - 1, a = age, b = sex)),
  tobin = with(tobin, data.frame(y = durable, event = 1, a = age, b = quant)),
  ovarian = with(ovarian, data.frame(y = futime, event = fustat, a = ecog.ps, b = rx)),
  veteran = with(veteran, data.frame(y = time, event = status, a = karno, b = trt))
)
cases <- read.csv(strip.white = TRUE, text = "dataset, family, terms, lower, upper
  lung, weibull, a + b, NA, NA
  lung, lognormal, a + b, NA, NA
  lung, gaussian, a + b, NA, NA
  lung, weibull, 1, NA, NA
  ovarian, weibull, a + b, NA, NA
  ovarian, lognormal, 1, NA, NA
  tobin, gaussian, a + b, 0, NA
  tobin, gaussian, 1, 0, 6
  tobin, lognormal, a, 0.5, NA
  veteran, lognormal, a + b, 10, 300
  veteran, weibull, a + b, 10, 300")

fit_case <- function(case) {
  data <- datasets[[case$dataset]]
  if (is.na(case$lower)) {
    response <- Surv(data$y, data$event)
  } else {
    upper <- if (is.na(case$upper)) Inf else case$upper
    y <- pmin(pmax(data$y, case$lower), upper)
    response <- Surv(ifelse(y > case$lower, y, NA), ifelse(y < upper, y, NA), type = "interval2")
  }
  fit <- survreg(as.formula(paste("response ~", case$terms)), data, dist = case$family)
  se <- sqrt(diag(vcov(fit)))[seq_along(coef(fit))]
  data.frame(case, log_likelihood = fit$loglik[2], scale = fit$scale,
             coefficients = paste(signif(coef(fit), 10), collapse = " "),
             se = paste(signif(se, 10), collapse = " "))
}

write.csv(do.call(rbind, Map(cbind, dataset = names(datasets), datasets)), "data.csv",
          row.names = FALSE, quote = FALSE)
write.csv(do.call(rbind, lapply(split(cases, seq_len(nrow(cases))), fit_case)), "fits.csv",
          row.names = FALSE, quote = FALSE)
