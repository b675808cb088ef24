# The survival analysis of easy and uncertain cases, in R's survival package. In this folder:
#   Rscript survival.R > survival.txt
# It draws two synthetic samples into cases.csv, with tied times and strong effects, and analyses each.
library(survival)
set.seed(5)

draw <- function(sample, n, share_uncertain, share_called, hazards) {
  uncertain <- rbinom(n, 1, share_uncertain)
  called <- rbinom(n, 1, share_called)
  onset <- ceiling(4 * rexp(n, hazards[1 + called + 2 * uncertain])) / 4
  last_seen <- ceiling(4 * runif(n, 2, 6)) / 4
  data.frame(sample, time = pmin(onset, last_seen), event = as.integer(onset <= last_seen), uncertain, called)
}
cases <- rbind(draw("even", 100, 0.4, 0.5, c(0.08, 0.6, 0.2, 0.35)), draw("lopsided", 120, 0.12, 0.15, c(0.03, 1.5, 0.6, 1)))
write.csv(cases, "cases.csv", row.names = FALSE, quote = FALSE)

say <- function(name, numbers) cat(name, format(numbers, digits = 12, trim = TRUE), "\n")
cat("#", R.version.string, "with survival", format(packageVersion("survival")), "\n")
for (d in split(cases, cases$sample)) {
  name <- function(...) paste(d$sample[1], ..., sep = ".")
  for (u in 0:1) for (k in 0:1) {
    curve <- summary(survfit(Surv(time, event) ~ 1, d[d$uncertain == u & d$called == k, ]))
    say(name("times", u, k), curve$time)
    say(name("shares", u, k), curve$surv)
  }
  # Each hazard ratio is a main effect of the same model, with the other factor recoded so that it is 0 there.
  compare <- function(label, factor, held, level) {
    d$x <- d[[factor]]
    d$other <- as.integer(d[[held]] != level)
    test <- survdiff(Surv(time, event) ~ x, d[d$other == 0, ])
    say(name("log_rank", label), c(test$chisq, pchisq(test$chisq, 1, lower.tail = FALSE)))
    wald(label, Surv(time, event) ~ x * other, d, "x")
  }
  wald <- function(label, formula, data, term) {
    fit <- summary(coxph(formula, data))
    say(name("hazard_ratio", label), c(fit$conf.int[term, c(1, 3, 4)], fit$coefficients[term, 5]))
  }
  compare("easy", "called", "uncertain", 0)
  compare("uncertain", "called", "uncertain", 1)
  compare("called_stable", "uncertain", "called", 0)
  compare("called_converter", "uncertain", "called", 1)
  wald("interaction", Surv(time, event) ~ uncertain * called, d, "uncertain:called")
}
