"""What the commands print about their results."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import echo

from fusion.cli.common import say_failures
from fusion.data.storage import layout

if TYPE_CHECKING:
    from fusion.audit.findings import Audit
    from fusion.data.photometry import Colours
    from fusion.features.extract import Extraction
    from fusion.features.training.finetune import Finetuned
    from fusion.morphometry.batch import MorphometryTable
    from fusion.steps.uncertainty import Uncertainty

DETAILS_SHOWN = 2
FEW_TESTED = 100
PIXELS = {
    "linear": "linear flux",
    "display": "a display stretch, so values are not comparable with those published for linear flux",
    "inverted": "an inverted Legacy Survey stretch",
}


def score(scores: Mapping[str, Any], name: str, sign: str = "") -> str:
    """Write a score and its 95% interval, against any chance level."""
    from fusion.report.page import with_interval

    return with_interval(scores, name, sign)


def tally(names: Iterable[str] | Mapping[str, int]) -> str:
    return "; ".join(f"{name} {count:,}" for name, count in Counter(names).most_common())


def say_marks(marks: Mapping[str, Any], indent: str = "") -> None:
    """Say what must stand beside any score: simulated, leaking, unverifiable, barely calibrated, or a shortcut."""
    from fusion.report.page import warnings_for

    for warning in warnings_for(marks):
        echo(indent + warning["words"])


def say_features(done: Extraction, workdir: Path) -> None:
    """Report an extraction or an import."""
    (count, width), about = done.features.embeddings.shape, done.features.about
    how = "imported, of unknown origin"
    if recipe := about["recipe"]:
        how = (
            f"{about['backbone']}, {recipe['readout']['pooling']} pooling, {recipe['precision']}; "
            f"{done.computed:,} computed, {count - done.computed:,} from the cache"
        )
    echo(f"Features: {count:,} galaxies × {width} in {workdir / layout.FEATURES} ({how}).")
    if cautions := about.get("cautions"):
        each = tally(caution for words in cautions.values() for caution in words.split("; "))
        echo(f"  Framing cautions on {len(cautions):,}, listed in that file's attribute 'cautions': {each}.")
    say_failures(done.failures, "that file's attribute 'failures'")


def say_finetuned(done: Finetuned, workdir: Path) -> None:
    """Report a fine-tuned backbone, and the score of its own classifier."""
    record = done.record
    epoch = f"epoch {record['best_epoch']} of {len(record['history']) - 1}"
    echo(f"Backbone: {record['settings']['model']}, {epoch}, in {done.folder}.")
    if test := record["test"]:
        scores = f"balanced accuracy {score(test, 'balanced_accuracy')}, accuracy {score(test, 'accuracy')}"
        echo(f"  On {test['galaxies']:,} test galaxies: {scores}")
    if left_out := record["test_left_out_as_seen"]:
        echo(f"  {left_out:,} test galaxies have shaped this backbone, and were not scored.")
    say_marks({**record, "leakage": "unverifiable" if record["doubt"] else "clean"})
    say_failures(record["failures"], done.folder / "backbone.json")


def say_morphometry(measured: MorphometryTable, workdir: Path) -> None:
    """Report morphometry."""
    echo(
        f"Morphometry: {measured.complete:,} of {len(measured.table):,} galaxies have all five statistics "
        f"({measured.computed:,} measured now), in {workdir / layout.MORPHOMETRY_TABLE}."
    )
    echo(f"  Pixels: {PIXELS[measured.pixel_kind]}.")
    for title, counts in (("Missing", measured.missing), ("Cautions", measured.cautions)):
        if counts:
            echo(f"  {title}: {tally(counts)}.")
    say_failures(measured.failures, "the column 'failure'")


def say_colours(colours: Colours, workdir: Path) -> None:
    """Report a match with photometry."""
    known, used = colours.table.count(), colours.conventions
    how = f"within {used['match_radius_arcsec']:g}″" if used["match"] == "sky" else "by id"
    path = workdir / layout.COLOURS_TABLE
    echo(f"Colours: matched {colours.matched:,} of {len(colours.table):,} galaxies {how}, in {path}.")
    echo(f"  g−r for {known['g_r']:,}, u−r for {known['u_r']:,}, Mr for {known['abs_mag_r']:,}.")
    if not known["abs_mag_r"]:
        echo(
            "  Mr needs a redshift. A column named 'z' may be a band, so it is used only if you name it, "
            "with --column redshift=z or --photometry-column redshift=z."
        )
    echo(
        f"  Magnitudes: {used['magnitude_type']} ({', '.join(used['columns'].values())}); "
        f"extinction: {used['extinction']}; K-correction: {used['k_correction']}; cosmology: {used['cosmology']}."
    )


def _say_accuracy(metrics: Mapping[str, Any]) -> None:
    echo(f"  balanced accuracy {score(metrics, 'balanced_accuracy')}, accuracy {score(metrics, 'accuracy')}")
    say_marks(metrics, "  ")
    for role, scores in metrics.get("by_exposure", {}).items():
        group = "gain from having trained the backbone" if role == "gain" else f"{scores['galaxies']:,} {role}"
        echo(f"  {group}: accuracy {score(scores, 'accuracy')}")


def _headlines(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scores of the first quantity and, if there are several, of them all."""
    each = scores["quantities"]
    return dict([next(iter(each.items()))]) | ({f"all {len(each)} answers": scores} if len(each) > 1 else {})


def _say_errors(metrics: Mapping[str, Any]) -> None:
    from fusion.report.quantities import figures_of

    seen = {f"{each['galaxies']:,} {role}": each for role, each in metrics.get("by_exposure", {}).items()}
    for name, scores in (_headlines(metrics) | seen).items():
        echo("  {}: RMSE {} ({}) against {}".format(name, *figures_of(scores, "rmse")))
    say_marks(metrics, "  ")


def say_metrics(metrics: Mapping[str, Any], workdir: Path) -> None:
    """Report a trained model's scores."""
    where = f"out of fold ({metrics['folds']} folds)" if metrics["folds"] else "in the test set"
    echo(
        f"Model: {' + '.join(metrics['modalities'])}, in {workdir / layout.MODEL}. "
        f"On {metrics['galaxies']:,} galaxies {where}:"
    )
    (_say_errors if "quantities" in metrics else _say_accuracy)(metrics)
    if picked := metrics.get("picked"):
        echo(f"  {picked:,} more were chosen by you or the model. They train it, but neither score nor calibrate it.")
    if metrics["galaxies"] < FEW_TESTED and not (metrics["folds"] or metrics["simulated"]):
        echo("  That is few. With a frozen backbone, --cv 5 scores every galaxy and narrows these 95% intervals.")
    if metrics["left_out"]:
        echo(f"  {len(metrics['left_out']):,} labelled galaxies lack features or a place in the split (metrics.json).")


def say_audit(audit: Audit, workdir: Path) -> None:
    """Report an audit in a few lines."""
    echo(f"Audit: {audit.verdict} (compared by {', '.join(audit.compared_by)}), in {workdir / layout.AUDIT}.")
    if audit.doubt:
        echo(f"  Leakage cannot be ruled out: {audit.doubt}.")
    echo(
        f"  {audit.test_seen_in_training:,} of {audit.test_galaxies:,} test galaxies were seen in training, "
        f"{audit.test_seen_in_validation:,} more in validation and {audit.test_seen_through_twins:,} as duplicates."
    )
    for (severity, kind), count in audit.counts().items():
        found = [each for each in audit.findings if (each.severity, each.kind) == (severity, kind)]
        details = [f"{' and '.join(each.ids)}: " * (len(each.ids) == 2) + each.detail for each in found[:DETAILS_SHOWN]]
        echo(f"  {severity}, {kind}: {'; '.join(details) if count <= DETAILS_SHOWN else f'{count:,} findings'}")
    if audit.leak_free_split:
        echo(f"  A split that does not leak: {audit.leak_free_split}")
    say_failures(audit.failures, "audit.json")


def say_uncertainty(result: Uncertainty, workdir: Path) -> None:
    """Report how well the uncertainties hold."""
    summary = result.summary
    echo(f"Uncertainty: {summary['galaxies']:,} held-out galaxies, in {workdir / layout.UNCERTAINTY_TABLE}.")
    if "quantities" in summary:
        for name, scores in _headlines(summary).items():
            covered = f"{summary['coverage_asked']:.0%} intervals cover {score(scores, 'coverage')}"
            echo(f"  {name}: {covered}, and are {scores['width']:#.3g} wide on average")
        return
    echo(f"  ECE {score(summary, 'ece')}")
    echo(f"  NLL {score(summary, 'nll')}, Brier {score(summary, 'brier')}")
    echo(
        f"  {summary['coverage_asked']:.0%} sets cover {score(summary, 'coverage')}, "
        f"with {summary['set_size']:.2f} classes on average against chance {summary['set_size_chance']:.2f}"
    )
    echo(
        f"  AUROC for finding errors: by confidence {score(summary, 'auroc_confidence')}, "
        f"by entropy {score(summary, 'auroc_entropy')}"
    )
