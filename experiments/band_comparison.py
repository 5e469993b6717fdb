"""Run configs/bands.yaml, and print the comparison of bands in docs/methods.md."""

from pathlib import Path

import pandas as pd

import qqcover


def create_comparison_table(study: qqcover.Study) -> pd.DataFrame:
    """Format each band's sizes, and its mean power if it has a power in every cell of `study`."""
    null_rates = study.rates.query("kind == 'false_positive' and p == 1")
    sizes = null_rates.pivot(index="band", columns="n", values="rate")
    cell_count = len(study.power[["scenario", "n"]].drop_duplicates())
    powers = (
        study.power.groupby("band")[["power", "width_power"]].sum(min_count=cell_count) / cell_count
    )
    values = sizes.add_prefix("size, n = ").join(powers)
    values = values.sort_values(["width_power", "power"], ascending=False)
    values = values.rename(columns={"power": "power by count", "width_power": "by width"})
    too_many = study.critical.groupby("band").too_many.agg(
        lambda x: ", ".join(map("{:.0f}".format, x))
    )
    formatted = values.map("{:.3f}".format, na_action="ignore")
    return formatted.assign(**{"too many points outside": too_many}).fillna("")


def main() -> None:
    root = Path(__file__).parents[1]
    study = qqcover.run(root / "configs" / "bands.yaml", out=root / "results" / "bands")
    formatted = create_comparison_table(study)
    print("| | " + " | ".join(formatted.columns) + " |")
    print("|---|" + "--:|" * (len(formatted.columns) - 1) + "---|")
    for band, row in formatted.iterrows():
        print(f"| `{band}` | " + " | ".join(row) + " |")
    size = study.rates.query("kind == 'false_positive'").mcse.max()
    power = study.power[["mcse", "width_power_mcse"]].max(axis=None)
    print(
        f"\nStandard errors are at most {size:.4f} for a size and {power:.4f} for a cell's power."
    )


if __name__ == "__main__":
    main()
