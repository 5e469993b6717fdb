# Writes models.json and samples.json. The samples' values are read from samples.json itself.
# Run it in this directory: Rscript make.R
library(jsonlite)

write_reference <- function(values, path) {
  write_json(values, path, digits = I(13), auto_unbox = TRUE, pretty = TRUE)
}

# Fits one case, and returns it with its coefficients, fitted values and residuals.
fit_case <- function(case) {
  data <- read.csv(case$data)
  if (!is.null(data$tension)) data$tension <- factor(data$tension, c("L", "M", "H"))
  formula <- as.formula(case$formula)
  if (!is.null(case$trials)) {
    formula[[2]] <- bquote(cbind(.(formula[[2]]), .(as.name(case$trials)) - .(formula[[2]])))
  }
  arguments <- list(formula, data = data)
  for (role in intersect(c("weights", "offset"), names(case))) {
    arguments[[role]] <- data[[case[[role]]]]
  }
  control <- glm.control(epsilon = 1e-14, maxit = 100)
  fit <- switch(case$family,
    gaussian = do.call(lm, arguments),
    negative_binomial = do.call(MASS::glm.nb, c(arguments, list(control = control))),
    gamma = do.call(glm, c(arguments, list(family = Gamma("log"), control = control))),
    do.call(glm, c(arguments, list(family = case$family, control = control)))
  )
  case$coefficients <- as.list(coef(fit))
  case$fitted <- unname(fitted(fit))
  if (case$family == "gaussian") {
    case$studentized <- unname(rstudent(fit))
  } else {
    for (type in c("deviance", "pearson")) case[[type]] <- unname(residuals(fit, type))
  }
  case$theta <- fit[["theta"]]
  case
}

create_case <- function(name, formula, family, ...) {
  list(data = sprintf("data/%s.csv", name), formula = formula, family = family, ...)
}

cases <- list(
  missing_values = create_case("airquality", "Ozone ~ Wind + Temp", "gaussian"),
  weights = create_case("cars", "dist ~ speed", "gaussian", weights = "w"),
  poisson = create_case("warpbreaks", "breaks ~ wool + tension", "poisson"),
  negative_binomial = create_case("warpbreaks", "breaks ~ wool + tension", "negative_binomial"),
  offset = create_case("exposure", "events ~ x", "poisson", offset = "log_time"),
  binomial = create_case("esoph", "cases ~ age + alcohol", "binomial", trials = "total"),
  gamma = create_case("trees", "Volume ~ Girth + Height", "gamma")
)
write_reference(lapply(cases, fit_case), "models.json")

# Returns a sample's normal quantiles, four lines as (intercept, slope), and two 95% bands.
summarize_sample <- function(values) {
  x <- sort(values)
  n <- length(x)
  p <- ppoints(n)
  z <- qnorm(p)
  quartiles <- unname(quantile(x, c(0.25, 0.75)))
  quartile_line <- c(mean(quartiles), diff(quartiles) / diff(qnorm(c(0.25, 0.75))))
  center <- quartile_line[1] + quartile_line[2] * z
  margin <- qnorm(0.975) * quartile_line[2] * sqrt(p * (1 - p) / n) / dnorm(z)
  sn <- robustbase::Sn(x)
  local_bounds <- qqconf::get_bounds_two_sided(0.05, n)
  list(
    values = values,
    theoretical = z,
    lines = list(
      quartile = quartile_line,
      moments = c(mean(x), sd(x)),
      ols = unname(coef(lm(x ~ z))),
      robust = unname(coef(MASS::rlm(x ~ z)))
    ),
    se = list(lower = center - margin, upper = center + margin),
    ell = list(
      median = median(x),
      sn = sn,
      lower = qnorm(local_bounds$lower_bound, median(x), sn),
      upper = qnorm(local_bounds$upper_bound, median(x), sn)
    )
  )
}

samples <- lapply(fromJSON("samples.json"), `[[`, "values")
write_reference(lapply(samples, summarize_sample), "samples.json")
