"""Every number that decides a status or an error estimate of a numerical result, with its reason.

Logs are natural. An sd is a posterior sd, and a reach is a distance from the mode on the scale on
which a power tail is exponential: log(1 + sds) for a real parameter, and otherwise the change in
its log or logit. Numbers that only trade one kind of work for another stand beside their code.
"""

# What is too small to matter

NEGLIGIBLE_DROP = 22.0
"""A fall in log-density or log mass to 3e-10, which is far below the least tolerance, 1e-6."""

NEGLIGIBLE_COMPONENT = 40.0
"""The same for one value of the discrete parameters, whose mass is only Laplace's approximation."""

NEGLIGIBLE_OUTCOMES = 34.0
"""The same for outcomes, 2e-15, since their scores may be large."""

# Fisher information. Errors are relative to sqrt(J_ii J_jj).

INFORMATION_TOLERANCE, SAMPLED_TOLERANCE = 1e-6, 0.1
"""What is promised of an integral, and the Monte Carlo error beyond which a sampler is useless."""

QUICK_TOLERANCE, QUICK_BIAS = 2e-7, 5e-9
"""The quick rule is believed only well within the promise, and only if the mean score is as near
to 0 as a smooth density leaves it. Otherwise the adaptive rule takes over."""

ADAPTIVE_TARGET = 2e-9
"""The adaptive rule goes on to this error, as a determinant can magnify it a hundredfold."""

TAIL_LEAK = 30.0
"""What lies beyond the last node, as a multiple of that node's term. This is the sum of a tail that
falls by only 3% from node to node."""

BIAS_FACTOR = 4.0
"""A mean score of b sds shows errors of that size in the scores, which change their squares by 2b.
This doubles that for safety."""

MASS_ERROR, MEAN_SCORE = 1e-4, 1e-3
"""A total mass this far from 1, or a mean score of so many sds, is a fault of the model. The first
lets pass a constant such as log 2π that was typed to five digits."""

RULE_NOISE, SAMPLED_NOISE = 100.0, 3.0
"""Both limits grow by so many times the integral's own error, so that a poor integral is never
blamed on the model. A rule's estimate can be far too low at a kink; a sampler's is not."""

SAMPLED_STANDARD_ERRORS = 4.0
"""The error of sampled information, in standard errors. Its terms have heavy tails."""

SINGULAR_CONDITION = 1e12
"""A correlation matrix with a worse condition has under four digits in its determinant."""

VISIBLE_JUMP = 12.0
"""A density that ends within this log of its peak ends abruptly enough for the edge to matter."""

LEAST_JUMP, JUMP_PANEL = 1e-3, 1e-5
"""A step in log-density within a panel this narrow is a jump: no slope is 100 times the usual."""

UNDERFLOW_DROP = 300.0
"""A density that gives out this far below its peak has underflowed, and has no edge there."""

LEAST_DECAY = 1e-4
"""A power law at an end of the support diverges unless its exponent clears the critical one by
this much, which is how well two doublings of the distance measure it."""

INVERTED_MASS = 0.01
"""A density is inverted for draws only if its nodes hold a mass this near to 1."""

# Objective priors

EXACT_SYMMETRY, BROKEN_SYMMETRY = 1e-14, 1e-6
"""Squared relative residuals. A shift or a rescaling must hold to 1e-7 at ordinary points, and to
1e-3 far from them, where rounding is worse."""

SEPARATION = 1e-6
"""A factor of a prior is free of a parameter if their mixed differences are below this."""

FINE_TABLE, ROUGH_TABLE = 1e-6, 2e-4
"""The error of an interpolated log-prior. The rough one is enough for a posterior at the default
tolerance, even where a piece misses it eightfold."""

ROUGH_TABLE_FROM = 0.005
"""The least tolerance that the rough table serves. An error e in a log-prior moves a quantile by
at most about 2e sds, so even a piece that misses eightfold stays within it."""

SIMPLE_POWER = 1e-3
"""A table that ends this near to a power such as -1 or 1/2 is continued with exactly that power.
Otherwise its error would decide whether a tail on the verge has finite mass."""

SOARING = 1.5
"""A log-prior whose slope and curvature both exceed this at the end of its table rises faster than
any power, and no likelihood can be trusted to outweigh it."""

# Modes

MODE_GAIN = 0.03
"""A search has converged if Newton's step would gain less, so it is within a quarter of an sd.
Rounding noise of this size would fake that, and so counts as a failure to converge."""

FINEST_WIDTH = 1e-13
"""A mode that is narrower than this, relative to its place, spans under 500 floats: rounding."""

FARTHEST_LOG = 330.0
"""A search that takes a value or a width beyond e^±330 has run away, as its square overflows."""

MODES_APART = 7.0
"""Modes within so many sds count as one, because the coarsest grid around either reaches both."""

VALLEY_DEPTH = 1.0
"""A dip or a rise in log-density that suggests another mode. Laplace's approximation to a profile
wavers by a few tenths."""

MOST_MODES = 8
"""A posterior with more separate modes is flagged: the search has too few starts to find all."""

RANK_PIVOT = 1e-13
"""A regression's columns are collinear if all but this part of one is explained by the others."""

# Which points of a profile can be believed

PROFILE_NOISE, PROFILE_RELATIVE_NOISE = 2e-3, 1e-5
"""The rounding allowed in a log-density: a fifth of the default tolerance, plus a part of its fall
from the mode that cannot change the slope of a tail."""

RESOLVED_LOGIT = 30.0
"""Beyond this, a value lies within 1e-13 of a bound that is not 0, and so has under 3 digits."""

OVERFLOW_REACH = 300.0
"""A prior of 0 within this reach is an edge of its support. Further out, squares overflow."""

UNDERFLOW_REACH = 8.0
"""A likelihood of 0 within half this reach is an edge. Further out it may be an underflow."""

HOPELESS_DROP, HOPELESS_DROP_PER_ROW = 3000.0, 100.0
"""A profile that has fallen this far is followed only roughly. No power of the reach can lose so
much within the range of a float, so its tail falls whatever the exact height."""

# The verdict on a tail that falls as reach^-power, and so has finite mass if the power exceeds 1

DIVERGENT_POWER, CONVERGENT_POWER = 1.05, 1.3
"""Between these the verdict is left open. The first allows for noise around a power of exactly 1,
and the second for a logarithmic factor, which adds about 1 / log(reach) to the measured power."""

LEAST_REACH = 2.5
"""A path that ends within this reach, about 11 sds, has not yet seen a tail."""

AMPLE_REACH = 15.0
"""Within this reach a tail that still falls may be steepening, so it is not yet called endless."""

PLUNGE = 12.0
"""A path that is too short to judge passes if it has fallen by this much, to 6e-6 of the mode."""

LEAST_RATE = 0.3
"""The least exponential rise, for each unit of reach, that is taken for real. The usual improper
priors give rates of 1/2 or more."""

STEADY_POWER = 0.15
"""The relative change in the fitted power, between two stretches, within which the fit is used."""

# Whether a derived quantity has moments

GROWTH = 1.2
"""A quantity that grows by less than this factor over the last stretch of a path is bounded."""

RAY_MARGIN, POLE_MARGIN = 1.02, 1.15
"""A moment is said to exist only if the tail index exceeds its order by this factor. The index is
measured to about 1% far out on a ray, and to about 10% from the points nearest to a pole."""

POLE_GROWTH = 1.3
"""At a pole, the second most extreme point lies at least this much further out than the 25th."""

# The error of an integral over the parameters

GRID_CAUTION, MOST_GRID_CAUTION = 400, 6
"""The grids' disagreement is multiplied by 400 / inner nodes, from 1 up to 6. It measures a mean,
and on a coarse grid it may all lie in one tail, where it moves a 95% limit about 6 times as far."""

RIM_FACTOR = 3.0
"""The mass beyond the ends of an inner axis, as a multiple of that at its outermost nodes. This is
the sum of a tail that falls by a quarter from node to node."""

UNDEFINED_SHARE = 0.5
"""If nodes without a density may account for this part of the tolerance, they are the cause."""

FIRST_GRID_LENIENCY = 30.0
"""The first grid has wide cells, and so overstates the mass beside an undefined node by up to this
factor. Only beyond it is refinement given up at once."""

BLOCK_STANDARD_ERRORS, DERIVED_STANDARD_ERRORS = 2.0, 2.5
"""A Monte Carlo error is so many standard errors between 8 blocks. The largest over a posterior's
five summaries of each parameter is reported; a derived quantity has fewer, so it needs more."""

FLAW_FACTOR = 3.0
"""Leaving out a part p of the mass moves a 95% limit by 17 p sds if all lies in that tail, and a
mean by about 2 p. Divergent trajectories and undefined points are charged this much for each."""

HEAVIEST_WEIGHT_TAIL = 0.5
"""Importance weights with a larger Pareto shape have no variance (Vehtari et al. 2024), so their
blocks can agree and all be wrong."""

HEAVY_WEIGHT = 10.0
"""The shape counts only if a weight is so many times the mean. It ignores their scale, and so can
be large among weights that are all but equal."""

LARGEST_R_HAT, LEAST_EFFECTIVE_PART = 1.1, 0.05
"""Limits for 64 chains of 20 thinned draws. Independent draws give an R-hat of 1 ± 0.01 there, and
both limits are reached when a chain forgets its past only two or three times in all."""

UNRELIABLE_FACTOR, UNRELIABLE_ERROR = 10.0, 0.1
"""The error of a sampler that fails a diagnostic: so many times its estimate, and at least this."""

WORST_PRIOR_MASS = 0.05
"""The largest error in a prior's log mass with which an evidence is still given."""

# Draws from a grid

LEAST_DRAW_TOLERANCE = 0.005
"""In sds. The check of a grid's draws cannot vouch for less."""

DRAW_MARGIN = 0.4
"""The part of the tolerance that draws may use, since a derived quantity adds its own error."""

REWEIGHTED_RISE = 3.0
"""A grid serves another prior only if no profile then rises more than this above the old mode."""
