// Counts whose log mean rises and falls with x.
data {
  int<lower=0> N;
  vector[N] x;
  array[N] int<lower=0> y;
}
parameters {
  real a, b, c;
}
model {
  a ~ normal(0, 2.5);
  b ~ normal(0, 2.5);
  c ~ normal(0, 2.5);
  y ~ poisson_log(a + b * x + c * square(x));
}
