# Writes data.csv and expected.csv. Run from this directory; needs sandwich and lmerTest.
suppressMessages({library(sandwich); library(lmerTest)})
set.seed(1)
g <- rep(1:9, c(3, 5, 6, 8, 9, 11, 12, 14, 16))
n <- length(g)
d <- data.frame(g = g, item = sample(7, n, TRUE), x = rnorm(n) + rnorm(9)[g], z = rnorm(9)[g],
                f = sample(c("a", "b", "c"), n, TRUE), w = runif(n, 0.5, 2))
d$y <- with(d, 0.3 * x + rnorm(9)[g] + 0.8 * x * rnorm(9)[g] + rnorm(7)[item] + rnorm(n))
d$count <- rnbinom(n, mu = exp(1 + 0.3 * d$x), size = 3)
write.csv(d, "data.csv", row.names = FALSE)

rows <- list()
add <- function(case, se, df, f = NA, f_df = NA)
  rows[[case]] <<- data.frame(case, se = unname(se), df = unname(df), f, f_df)
root <- function(v) sqrt(diag(v))

# CR2 and its degrees of freedom from their definitions, with dense matrices.
bell_mccaffrey <- function(case, fit, cluster, covariance) {
  X <- model.matrix(fit)
  bread <- solve(crossprod(X))
  M <- diag(n) - X %*% bread %*% t(X)
  parts <- lapply(split(seq_len(n), cluster), function(i) {
    e <- eigen(M[i, i, drop = FALSE], symmetric = TRUE)
    M[, i, drop = FALSE] %*% e$vectors %*% (t(e$vectors) / sqrt(e$values)) %*%
      X[i, , drop = FALSE] %*% bread
  })
  df <- sapply(seq_len(ncol(X)), function(j) {
    gram <- crossprod(sapply(parts, function(p) p[, j]))
    sum(diag(gram))^2 / sum(gram^2)
  })
  parts <- lapply(parts, function(p) p[, 4:5] %*% solve(chol(bread[4:5, 4:5])))
  total <- sum(sapply(parts, function(a) sapply(parts, function(b) {
    C <- crossprod(a, b)
    sum(C * t(C)) + sum(diag(C))^2
  })))
  eta <- 6 / total
  b <- coef(fit)[4:5]
  add(case, root(covariance), df, (eta - 1) / eta / 2 * drop(b %*% solve(covariance[4:5, 4:5], b)),
      eta - 1)
}

fit <- lm(y ~ x + z + f, d)
bell_mccaffrey("hc2", fit, seq_len(n), vcovHC(fit, "HC2"))
bell_mccaffrey("cr2", fit, g, vcovCL(fit, g, type = "HC2"))
add("usual", root(vcov(fit)), n - 5, drop1(fit, test = "F")["f", "F value"], n - 5)
add("hc3", root(vcovHC(fit, "HC3")), n - 5)
add("cr3", root(vcovCL(fit, g, type = "HC3", cadjust = TRUE)), 8)
add("cr1", root(vcovCL(fit, g, type = "HC1")), NA)
add("weighted_hc3", root(vcovHC(lm(y ~ x + z + f, d, weights = w), "HC3")), n - 5)
counts <- glm(count ~ x + z + f, poisson, d, control = list(epsilon = 1e-14))
add("poisson_hc3", root(vcovHC(counts, "HC3")), Inf)

random <- c(intercept = "(1 | g)", slope = "(x | g)", crossed = "(1 | g) + (1 | item)")
for (case in names(random)) {
  fit <- lmer(as.formula(paste("y ~ x + z + f +", random[case])), d,
              control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
  table <- coef(summary(fit))
  add(case, table[, 2], table[, 3], anova(fit)["f", "F value"], anova(fit)["f", "DenDF"])
}
write.csv(do.call(rbind, rows), "expected.csv", row.names = FALSE)
