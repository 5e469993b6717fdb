"""Normal, lognormal and Weibull regression of responses that may be censored.

`model` maximizes the `likelihood` of intervals, whose `residuals` it also computes. `process`
records simulations as the data were recorded, at censoring times that `follow_up` draws.
"""
