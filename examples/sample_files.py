"""Write made-up files, saved the way people save them, for the examples and the manual."""

from pathlib import Path

import numpy as np
import pandas as pd

random = np.random.default_rng(0)


def save(name: str, table: pd.DataFrame, title: str) -> None:
    """As a European spreadsheet would: a title, semicolons, decimal commas, a BOM and CRLF."""
    text = table.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    with Path(name).open("x", encoding="utf-8-sig", newline="") as file:
        file.write(f"{title}\r\n\r\n{text}")


lot = np.arange(200).repeat(random.integers(15, 60, 200))
life = random.uniform(800, 3000, 200)[lot] * random.weibull(random.uniform(1.2, 3, 200)[lot])
lots = {
    "Lot": [f"{i:03}" for i in lot],
    "Hours": life.clip(0.1, 3000).round(1),
    "Failed": life < 3000,
}
save("lots.csv", pd.DataFrame(lots), "Bearing tests, stopped at 3000 hours")

visits = random.integers(200, 3000, 2000)
wins = random.binomial(visits, 0.1 + np.tile([0, 1], 1000) * random.normal(0.01, 0.01, 2000))
tests = {"Test": np.arange(2000) // 2, "Arm": ["A", "B"] * 1000, "Wins": wins, "Visits": visits}
save("ab.csv", pd.DataFrame(tests), "Checkout experiments")

homes = pd.DataFrame(
    {
        "county": random.choice(["Aitkin", "Anoka", "Becker", "Beltrami"], 200),
        "region": random.choice(["east", "north", "west"], 200),
        "floor": random.integers(0, 2, 200),
    }
)
homes["log_radon"] = (1.3 - 0.6 * homes.floor + random.normal(0, 0.8, 200)).round(2)
save("homes.csv", homes, "Radon survey")

sites = {"site": ["north", "south"], "wins": [12, 90], "visits": [30, 200]}
save("trials.csv", pd.DataFrame(sites), "Pilot sites")
save("scenarios.csv", pd.DataFrame({"Shape": [0.5, 0.8, 1.5, 3]}), "Shapes to plan for")
