# Writes data.csv, and R's design for each formula in formulas.txt to designs.csv.
# Run it in this directory: Rscript make.R
library(splines)
set.seed(1)
n <- 60
table <- data.frame(
  y = round(rnorm(n), 2), x = round(runif(n, 0.5, 3), 2), z = round(rnorm(n, 2), 2),
  w = round(rnorm(n), 2), a = rep(c("p", "q", "r"), 20), b = rep(c("u", "v"), each = 30),
  k = sample(c(1, 2, 5, 10), n, TRUE), on = runif(n) < 0.5,
  date = as.Date("2020-01-01") + sample(400, n)
)
table$y[c(4, 17)] <- NA
table$w[c(9, 30)] <- NA
write.csv(table, "data.csv", row.names = FALSE)
lag <- function(x) c(NA, head(x, -1))  # as in dplyr; stats::lag shifts only a time index

# A design is stored as its rank, and the residuals of cos(row^2) from its column space, with NA in
# the rows that are dropped. Two spaces that differ give different residuals.
summarize_design <- function(text) {
  frame <- model.frame(as.formula(text), table, drop.unused.levels = TRUE)
  design <- qr(model.matrix(terms(frame), frame))
  rows <- as.integer(rownames(frame))
  residuals <- rep(NA, n)
  residuals[rows] <- qr.resid(design, cos(rows^2))
  offset <- model.offset(frame)
  data.frame(
    formula = text, rank = design$rank, response_sum = sum(model.response(frame)),
    offset_sum = sum(offset), t(round(residuals, 6))
  )
}
designs <- do.call(rbind, lapply(readLines("formulas.txt"), summarize_design))
write.csv(designs, "designs.csv", row.names = FALSE, na = "")
