# Writes public data, and their fits by glmmTMB (formulas.csv) and nlme (serial.csv).
# Run it in this directory: Rscript make.R
library(glmmTMB)
library(nlme)
ovary <- as.data.frame(Ovary)
ovary$day <- ave(ovary$Time, ovary$Mare, FUN = seq_along)
tables <- list(
  cars = cars,
  warpbreaks = warpbreaks,
  trees = trees,
  esoph = transform(esoph, age = as.integer(agegp), alcohol = as.integer(alcgp))[4:7],
  swiss = with(swiss, data.frame(share = Agriculture / 100, Education, Catholic)),
  salamanders = Salamanders[c("site", "mined", "cover", "spp", "count")],
  huron = data.frame(level = c(LakeHuron), year = c(time(LakeHuron))),
  huron_gaps = data.frame(level = c(LakeHuron), year = c(time(LakeHuron)))[-c(5, 6, 30, 71:74), ],
  ovary = ovary
)
for (name in setdiff(names(tables), c("cars", "warpbreaks", "trees"))) {
  write.csv(tables[[name]], paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
}
families <- list(
  gaussian = gaussian(), poisson = poisson(), negative_binomial = nbinom2(),
  negative_binomial_1 = nbinom1(), gamma = Gamma("log"), beta = beta_family(),
  beta_binomial = betabinomial()
)
read_table <- function(name) type.convert(lapply(tables[[name]], as.vector), as.is = FALSE)

fit_formulas <- function(data, formula, family, dispersion = "", zero_inflation = "") {
  fit <- glmmTMB(
    as.formula(formula), as.data.frame(read_table(data)), families[[family]],
    dispformula = as.formula(if (dispersion == "") "~ 1" else dispersion),
    ziformula = as.formula(if (zero_inflation == "") "~ 0" else zero_inflation)
  )
  data.frame(
    data, formula, family, dispersion, zero_inflation, log_likelihood = c(logLik(fit)),
    parameter_count = attr(logLik(fit), "df"),
    last_coefficient = tail(fixef(fit)$cond, 1), last_se = sqrt(tail(diag(vcov(fit)$cond), 1)),
    last_parameter = tail(c(fixef(fit)$disp, fixef(fit)$zi), 1), row.names = NULL
  )
}
write.csv(row.names = FALSE, file = "formulas.csv", rbind(
  fit_formulas("cars", "dist ~ speed", "gaussian", "~ speed"),
  fit_formulas("warpbreaks", "breaks ~ wool + tension", "gaussian", "~ wool * tension"),
  fit_formulas("trees", "Volume ~ log(Girth)", "gamma", "~ Height"),
  fit_formulas("swiss", "share ~ Education", "beta", "~ Catholic"),
  fit_formulas("esoph", "cbind(ncases, ncontrols) ~ age", "beta_binomial", "~ alcohol"),
  fit_formulas("warpbreaks", "breaks ~ wool + tension", "negative_binomial", "~ wool"),
  fit_formulas("salamanders", "count ~ spp + mined", "negative_binomial_1"),
  fit_formulas("salamanders", "count ~ spp + mined", "negative_binomial_1", "~ mined + cover"),
  fit_formulas("salamanders", "count ~ spp + mined", "poisson", "", "~ mined + cover"),
  fit_formulas("salamanders", "count ~ spp + mined", "negative_binomial", "", "~ mined"),
  fit_formulas("salamanders", "count ~ spp + mined", "negative_binomial", "~ cover", "~ mined"),
  fit_formulas("salamanders", "count ~ spp + mined", "negative_binomial_1", "", "~ cover")
))

fit_serial <- function(data, fixed, time, group = "", random = "") {
  table <- as.data.frame(read_table(data))
  correlation <- corAR1(form = as.formula(paste("~", time, if (group != "") paste("|", group))))
  fit <- if (random == "") {
    gls(as.formula(fixed), table, correlation)
  } else {
    effects <- as.formula(paste("~", random, "|", group))
    lme(as.formula(fixed), table, effects, correlation, control = list(msMaxIter = 500))
  }
  estimates <- summary(fit)$tTable
  data.frame(
    data, formula = paste0(fixed, if (random != "") sprintf(" + (%s | %s)", random, group)), time,
    cluster = if (random == "") group else "", log_likelihood = c(logLik(fit)),
    parameter_count = attr(logLik(fit), "df"), scale = fit$sigma,
    rho = coef(fit$modelStruct$corStruct, FALSE)[[1]],
    last_coefficient = estimates[nrow(estimates), 1], last_se = estimates[nrow(estimates), 2]
  )
}
cycle <- "follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time)"
write.csv(row.names = FALSE, file = "serial.csv", rbind(
  fit_serial("huron", "level ~ year", "year"),
  fit_serial("huron_gaps", "level ~ year", "year"),
  fit_serial("ovary", cycle, "day", "Mare"),
  fit_serial("ovary", cycle, "day", "Mare", "1"),
  fit_serial("ovary", cycle, "day", "Mare", "1 + Time")
))
