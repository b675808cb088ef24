# Rscript glmmtmb.R COHORT.csv linear|quadratic
# Fits nextmarker's mixed model with glmmTMB, and prints one named list of numbers a line.
suppressMessages(library(glmmTMB))
arguments <- commandArgs(trailingOnly = TRUE)
cohort <- read.csv(arguments[1])
cohort$m <- factor(cohort$marker, levels = sort(unique(cohort$marker)))
cohort$g <- interaction(cohort$m, cohort$outcome)

seconds <- system.time(fit <- glmmTMB(
  value ~ 0 + g + g:age + g:time + (0 + m + m:time | subject),
  dispformula = if (arguments[2] == "quadratic") ~ 0 + g else ~ 0 + m,
  data = cohort, REML = TRUE
))[["elapsed"]]

show <- function(name, numbers) cat(name, format(as.vector(numbers), digits = 10), "\n")
cat("# glmmTMB", format(packageVersion("glmmTMB")), "on", R.version.string, "\n")
show("seconds", seconds)
show("sum_of_values", sum(cohort$value))
show("not_converged", fit$fit$convergence)
show("log_likelihood", -fit$fit$objective)
# By term, then class, then marker.
show("effects", fixef(fit)$cond)
show("standard_errors", sqrt(diag(vcov(fit)$cond)))
# Every level, then every slope.
show("covariance", VarCorr(fit)$cond$subject)
# By class, then marker. Each row's is read back, since versions differ in the scale of the coefficients.
show("noise_sd", tapply(predict(fit, type = "disp"), cohort$g, mean))
