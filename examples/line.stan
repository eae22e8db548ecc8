// Counts whose log mean is a line in x.
data {
  int<lower=0> N;
  vector[N] x;
  array[N] int<lower=0> y;
}
parameters {
  real a, b;
}
model {
  a ~ normal(0, 2.5);
  b ~ normal(0, 2.5);
  y ~ poisson_log(a + b * x);
}
