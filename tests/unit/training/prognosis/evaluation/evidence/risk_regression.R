# Reference values for the time-dependent metrics. In this directory:
#   Rscript risk_regression.R > risk_regression.txt
# It writes a synthetic sample to predictions.csv, with tied times and tied risks, and scores it.
suppressPackageStartupMessages({library(riskRegression); library(prodlim); library(survival)})
set.seed(16)
n <- 200
x <- rnorm(n)
times <- ceiling(4 * cbind(runif(n, 0.5, 8), rexp(n, 0.15 * exp(x)), rexp(n, 0.08))) / 4
sample <- data.frame(
  time = apply(times, 1, min),
  status = max.col(-times, ties.method = "last") - 1,
  risk = round(plogis(-0.7 + 0.8 * x + rnorm(n, sd = 0.4)), 2)
)
sample <- sample[order(sample$time, -sample$status), ]
write.csv(sample, "predictions.csv", row.names = FALSE, quote = FALSE)

cat("#", R.version.string, "with riskRegression", format(packageVersion("riskRegression")), "\n")
cat("end_time auc brier null_brier ipa observed_risk calibration_slope\n")
for (end_time in c(1.1, 3.1, 5.1)) {
  score <- Score(list(model = sample$risk), Hist(time, status) ~ 1, sample, times = end_time, cause = 1,
                 summary = "ipa", se.fit = FALSE)
  incidence <- predict(prodlim(Hist(time, status) ~ 1, sample), times = end_time, cause = 1)
  censoring <- ipcw(Surv(time, status != 0) ~ 1, sample, method = "marginal", times = end_time,
                    subject.times = sample$time, lag = 1, keep = NULL)
  weights <- ifelse(sample$time > end_time, 1 / c(censoring$IPCW.times)[1],
                    (sample$status != 0) / censoring$IPCW.subject.times)
  calibration <- glm(I(time <= end_time & status == 1) ~ qlogis(risk), quasibinomial, sample, weights = weights,
                     control = list(epsilon = 1e-14))
  brier <- score$Brier$score
  cat(format(c(end_time, score$AUC$score$AUC, brier$Brier[2], brier$Brier[1], brier$IPA[2], unlist(incidence),
               coef(calibration)[2]), digits = 12, trim = TRUE), "\n")
}
