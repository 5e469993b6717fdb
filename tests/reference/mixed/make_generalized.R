# Fits public data sets, and simulated responses on the rows of data.csv, with lme4 and glmmTMB.
# Writes generalized.csv and responses.csv. Run it in this directory, after make.R.
library(lme4)
library(glmmTMB)
set.seed(2)

d <- read.csv("data.csv")
n <- nrow(d)
draw_effects <- function(group, sd) rnorm(nlevels(factor(group)), 0, sd)[factor(group)]
a <- draw_effects(d$g, 0.6)
eta <- with(d, 0.4 * x + a + (0.3 * a + draw_effects(g, 0.4)) * x + draw_effects(item, 0.4))
p <- plogis(eta)
responses <- round(data.frame(
  amount = rgamma(n, 4, 4 / exp(eta)),
  share = pmin(pmax(rbeta(n, 12 * p, 12 * (1 - p)), 0.001), 0.999),
  mixture = rbinom(n, d$size, rbeta(n, 4 * p, 4 * (1 - p))),
  inflated = rpois(n, exp(1.2 + eta)) * (runif(n) > 0.25),
  growth = rnorm(n, exp(2 + eta / 2))
), 4)
write.csv(responses, "responses.csv", row.names = FALSE)
simulated <- cbind(d, responses)

tmb_families <- list(
  negative_binomial = nbinom2(), zero_inflated_poisson = poisson(),
  zero_inflated_negative_binomial = nbinom2(), gamma = Gamma("log"), beta = beta_family(),
  beta_binomial = betabinomial(), gaussian = gaussian("log")
)
fits <- NULL
add_fit <- function(data, formula, family, link = "", trials = "") {
  frame <- if (data == "") simulated else eval(parse(text = data))
  f <- as.formula(formula)
  if (trials != "") f[[2]] <- bquote(cbind(.(f[[2]]), .(as.name(trials)) - .(f[[2]])))
  if (family %in% names(tmb_families)) {
    zeros <- if (startsWith(family, "zero")) ~1 else ~0
    m <- glmmTMB(f, frame, tmb_families[[family]], ziformula = zeros)
    b <- summary(m)$coefficients$cond
    covariances <- VarCorr(m)$cond
  } else {
    # The default tolerances are too loose for a reference.
    control <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-7, maxfun = 1e5))
    m <- glmer(f, frame, if (link == "") get(family)() else get(family)(link), control = control)
    b <- coef(summary(m))
    if (isSingular(m)) {  # glmer then treats the variances as known, unlike in its other fits.
      deviance <- glmer(f, frame, family(m), control = control, devFunOnly = TRUE)
      hessian <- optimHess(unlist(getME(m, c("theta", "beta"))), deviance)
      b[, 2] <- tail(sqrt(diag(2 * solve(hessian))), nrow(b))
    }
    covariances <- VarCorr(m)
  }
  format_numbers <- function(x) paste(signif(x, 7), collapse = " ")
  slopes <- rownames(b) %in% names(frame)  # The coding of a factor depends on its level order.
  fits <<- rbind(fits, data.frame(
    data, formula, family, link, trials, log_likelihood = round(as.numeric(logLik(m)), 6),
    parameter_count = attr(logLik(m), "df"), slopes = paste(rownames(b)[slopes], collapse = " "),
    coefficients = format_numbers(b[slopes, 1]), standard_errors = format_numbers(b[slopes, 2]),
    sds = format_numbers(sort(unlist(lapply(covariances, attr, "stddev"))))
  ))
}

add_fit("lme4::grouseticks", "TICKS ~ cHEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)", "poisson")
add_fit("lme4::VerbAgg", "r2 ~ Anger + btype + (1 | id) + (1 | item)", "binomial")
add_fit("lme4::cbpp", "incidence ~ factor(period) + (1 | herd)", "binomial", trials = "size")
add_fit("lme4::cbpp", "incidence ~ factor(period) + (1 | herd)", "beta_binomial", trials = "size")
add_fit("lme4::sleepstudy", "Reaction ~ Days + (1 + Days | Subject)", "gamma")
add_fit("MASS::bacteria", "y ~ week + (1 + week | ID)", "binomial")
add_fit("lme4::grouseticks", "TICKS ~ factor(YEAR) + cHEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)", "poisson")
add_fit("glmmTMB::Salamanders", "count ~ mined + cover + (1 | site) + (1 | spp)", "negative_binomial")
for (family in c("zero_inflated_poisson", "zero_inflated_negative_binomial")) {
  add_fit("glmmTMB::Salamanders", "count ~ spp + mined + cover + (1 | site)", family)
  add_fit("glmmTMB::Owls", "SiblingNegotiation ~ FoodTreatment + ArrivalTime + offset(logBroodSize) + (1 | Nest)", family)
}
add_fit("", "count ~ x + (1 + x | g)", "poisson")
add_fit("", "even ~ x + (1 + x | g) + (1 | item)", "poisson")
add_fit("", "hit ~ x + (1 | g/part)", "binomial")
add_fit("", "mixture ~ x + (1 + x | g) + (1 | item)", "binomial", "probit", "size")
add_fit("", "mixture ~ x + (1 + x || g)", "binomial", "cloglog", "size")
terms <- " ~ x + (1 + x | g) + (1 | item)"
add_fit("", paste0("amount", terms), "gamma")
add_fit("", paste0("share", terms), "beta")
add_fit("", paste0("mixture", terms), "beta_binomial", trials = "size")
add_fit("", paste0("inflated", terms), "zero_inflated_poisson")
add_fit("", paste0("growth", terms), "gaussian", "log")
write.csv(fits, "generalized.csv", row.names = FALSE)
