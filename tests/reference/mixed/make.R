# Simulates data.csv, and fits it with lme4 and glmmTMB into fits.csv. Run it in this folder.
library(lme4)
library(glmmTMB)
set.seed(1)

n <- 160
effect <- function(group, sd) rnorm(nlevels(factor(group)), 0, sd)[factor(group)]
d <- data.frame(
  g = sample(letters[1:14], n, TRUE, prob = (1:14)^1.5),  # from one row a group to thirty
  part = sample(c("p", "q", "r"), n, TRUE),
  item = sample(LETTERS[1:7], n, TRUE),
  x = rnorm(n), z = runif(n), w = runif(n, 0.2, 5), o = rnorm(n, 0, 0.3), size = sample(12, n, TRUE)
)
d$hundreds <- 500 + 100 * d$x
d$row <- paste0("r", 1:n)
a <- effect(d$g, 1)
eta <- 0.3 + 0.5 * d$x + 0.7 * a
d$y <- with(d, 2 + x + a + (0.4 * a + effect(g, 0.6)) * x + effect(item, 0.8) +
  effect(paste(g, part), 0.7) + rnorm(n))
d$flat <- with(d, {e <- rnorm(n); x + e - 0.8 * ave(e, g)})  # groups more alike than by chance
d$tied <- with(d, {e <- rnorm(n); a * (1 + x) + e - 0.8 * fitted(lm(e ~ g * x))})
d$count <- rpois(n, exp(eta + d$o))
d$even <- rbinom(n, 6, 0.5)
d$clumped <- rnbinom(n, mu = exp(1 + eta), size = 2)
d$hit <- rbinom(n, 1, plogis(eta))
d$hits <- rbinom(n, d$size, plogis(eta))
numbers <- sapply(d, is.double)
d[numbers] <- round(d[numbers], 4)
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)

# The packages' default tolerances are too loose for a reference.
tight <- list(rhoend = 1e-10, maxfun = 1e5)
fits <- NULL
fit <- function(formula, family = "gaussian", link = "", weights = "", offset = "", trials = "") {
  f <- as.formula(formula)
  d$prior <- if (weights == "") 1 else d[[weights]]
  d$shift <- if (offset == "") 0 else d[[offset]]
  if (trials != "") f[[2]] <- bquote(cbind(.(f[[2]]), .(as.name(trials)) - .(f[[2]])))
  if (family == "negative_binomial") {
    m <- glmmTMB(f, d, nbinom2, offset = shift)
    b <- summary(m)$coefficients$cond
    sds <- attr(VarCorr(m)$cond[[1]], "stddev")
  } else {
    m <- if (family == "gaussian") {
      lmer(f, d, weights = prior, offset = shift,
           control = lmerControl("bobyqa", optCtrl = tight))
    } else {
      glmer(f, d, get(family)(link), offset = shift,
            control = glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = tight))
    }
    b <- coef(summary(m))
    sds <- unlist(lapply(VarCorr(m), attr, "stddev"))
  }
  words <- function(x) paste(signif(x, 8), collapse = " ")
  fits <<- rbind(fits, data.frame(
    formula, family, link, weights, offset, trials,
    log_likelihood = round(as.numeric(logLik(m)), 7), aic = round(AIC(m), 7),
    coefficients = words(b[, 1]), standard_errors = words(b[, 2]), sds = words(sort(sds))
  ))
}

fit("y ~ x + (1 | g)")
fit("y ~ x + (1 + x | g)")
fit("y ~ x + (1 + x || g)")
fit("y ~ x + z + (1 + x + z | g)")
fit("y ~ hundreds + (1 + hundreds | g)")
fit("y ~ x + (1 | g/part)")
fit("y ~ x + (1 | g) + (1 | item)")
fit("y ~ x + (1 + x | g) + (1 | g:part) + (1 | item)")
fit("y ~ x + (1 + x | g)", weights = "w", offset = "o")
fit("flat ~ x + (1 | g)")
fit("flat ~ x + (1 | g) + (1 | item)")
fit("tied ~ x + (1 + x | g)")
fit("count ~ x + (1 | g)", "poisson", "log", offset = "o")
fit("clumped ~ x + (1 | row)", "poisson", "log")
fit("even ~ x + (1 | g)", "poisson", "log")
fit("hit ~ x + (1 | g)", "binomial", "logit")
for (link in c("logit", "probit", "cloglog")) fit("hits ~ x + (1 | g)", "binomial", link, trials = "size")
fit("clumped ~ x + (1 | g)", "negative_binomial", "log")
write.csv(fits, "fits.csv", row.names = FALSE)
