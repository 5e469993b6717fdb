# Simulates data.csv, and fits each family and link to it with glm, MASS or glmmTMB.
# Run it in this folder: Rscript make.R
library(glmmTMB)
set.seed(1)
n <- 80
d <- data.frame(x = round(runif(n, 100, 900)), g = rep(0:1, n / 2), trials = sample(1:30, n, TRUE))
d$log_time <- round(log(runif(n, 0.5, 3)), 3)
z <- (d$x - 500) / 400
rate <- exp(1 + 0.8 * z + 0.4 * d$g + d$log_time)
chance <- plogis(-0.7 + z + 0.5 * d$g)
d$count <- rpois(n, rate)
d$clumped <- rnbinom(n, size = 2, mu = rate)
d$zeros <- rpois(n, rate) * rbinom(n, 1, 0.7)
d$both <- rnbinom(n, size = 3, mu = 2 * rate) * rbinom(n, 1, 0.7)
d$floored <- pmax(d$count, 1)  # no zeros, so no inflation
d$linear <- rnbinom(n, size = 4, mu = 8 + 4 * z + 2 * d$g)
d$linear_zeros <- d$linear * rbinom(n, 1, 0.8)
d$successes <- rbinom(n, d$trials, chance)
d$varied <- rbinom(n, d$trials, rbeta(n, 6 * chance, 6 * (1 - chance)))
d$share <- signif(rbeta(n, 12 * chance, 12 * (1 - chance)), 6)
d$size <- signif(rgamma(n, 5, 5 * (0.5 + 0.3 * z + 0.1 * d$g)), 6)
write.csv(d, "data.csv", row.names = FALSE)

rows <- list()
add <- function(family, link, response, offset, beta, se, log_likelihood, ...) {
  row <- list(theta = NA, zero_inflation = NA, precision = NA, shape = NA, scale = NA)
  rows[[length(rows) + 1]] <<- data.frame(
    family, link, response, offset, log_likelihood = as.numeric(log_likelihood),
    b0 = beta[[1]], b1 = beta[[2]] / 400, b2 = beta[[3]],
    se0 = se[[1]], se1 = se[[2]] / 400, se2 = se[[3]], modifyList(row, list(...))
  )
}
# x is divided by 400 for R, since glmmTMB's standard errors suffer from a covariate in the hundreds.
model <- function(response, trials = FALSE, offset = FALSE) as.formula(paste(
  if (trials) sprintf("cbind(%s, trials - %s)", response, response) else response,
  "~ I(x / 400) + g", if (offset) "+ offset(log_time)"
))
by_glm <- function(formula, family, centre) suppressWarnings(glm(
  formula, family, d, start = c(family$linkfun(centre), 0, 0), epsilon = 1e-14, maxit = 1000
))
errors <- function(fit, ...) summary(fit, ...)$coefficients[, 2]

fit <- by_glm(model("linear"), poisson("identity"), 8)
add("poisson", "identity", "linear", FALSE, coef(fit), errors(fit), logLik(fit))
fit <- MASS::glm.nb(model("linear"), d, link = identity, control = glm.control(1e-12, 100))
add("negative_binomial", "identity", "linear", FALSE, coef(fit), errors(fit), logLik(fit),
    theta = fit$theta)
for (link in c("probit", "cloglog", "log", "identity")) {
  fit <- by_glm(model("successes", TRUE), binomial(make.link(link)), 0.4)
  add("binomial", link, "successes", FALSE, coef(fit), errors(fit), logLik(fit))
}
for (link in c("inverse", "identity")) {
  fit <- by_glm(model("size"), Gamma(link), 2)
  shape <- MASS::gamma.shape(fit, it.lim = 100, eps.max = 1e-12)$alpha  # logLik's is approximate
  add("gamma", link, "size", FALSE, coef(fit), errors(fit, dispersion = 1 / shape),
      sum(dgamma(d$size, shape, shape / fitted(fit), log = TRUE)), shape = shape)
}
for (link in c("log", "inverse")) {
  fit <- by_glm(model("size"), gaussian(link), 2)
  add("gaussian", link, "size", FALSE, coef(fit), errors(fit), logLik(fit), scale = sigma(fit))
}

by_tmb <- function(name, family, response, trials = FALSE, offset = FALSE, inflated = FALSE) {
  start <- if (family$link == "identity") list(beta = c(8, 0, 0))
  fit <- suppressWarnings(glmmTMB(
    model(response, trials, offset), d, family, ziformula = if (inflated) ~1 else ~0, start = start
  ))
  add(
    name, family$link, response, offset, fixef(fit)$cond, sqrt(diag(vcov(fit)$cond)),
    -fit$fit$objective,
    theta = if (family$family == "nbinom2") sigma(fit) else NA,
    precision = if (!inflated) sigma(fit) else NA,
    zero_inflation = if (inflated) plogis(fixef(fit)$zi[[1]]) else NA
  )
}
for (response in c("zeros", "both", "floored"))
  by_tmb("zero_inflated_poisson", poisson(), response, offset = TRUE, inflated = TRUE)
for (response in c("both", "clumped", "zeros"))
  by_tmb("zero_inflated_negative_binomial", nbinom2(), response, offset = TRUE, inflated = TRUE)
by_tmb("zero_inflated_poisson", poisson("identity"), "linear_zeros", inflated = TRUE)
by_tmb("zero_inflated_negative_binomial", nbinom2("identity"), "linear_zeros", inflated = TRUE)
for (link in c("logit", "probit", "cloglog")) {
  by_tmb("beta_binomial", betabinomial(link), "varied", trials = TRUE)
  by_tmb("beta", beta_family(link), "share")
}
by_tmb("beta_binomial", betabinomial(), "successes", trials = TRUE)
write.csv(format(do.call(rbind, rows), digits = 10, trim = TRUE), "fits.csv", row.names = FALSE, quote = FALSE)
