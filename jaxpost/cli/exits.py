"""The command's exit codes, beside 0 for work that was done, even with datasets flagged."""

FAILURE = 1
MISTAKE = 2
WRONG_ANSWERS = 3

HELP = (
    f"Exit codes: 0, done, even if some datasets are flagged; {FAILURE}, the run failed; "
    f"{MISTAKE}, a mistake in the command or its input; {WRONG_ANSWERS}, a benchmark gave wrong "
    "answers; 130, interrupted."
)
