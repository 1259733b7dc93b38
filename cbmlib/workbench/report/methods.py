"""A methods section, written from what the model and the run recorded."""

from dataclasses import asdict
from html import unescape

import cbmlib
from cbmlib.datasets import SYNTHETIC
from cbmlib.metrics.intervals import DRAWS
from cbmlib.model import Model
from cbmlib.notebook import plots
from cbmlib.settings.methods import BUILT_IN
from cbmlib.workbench.pages import TEMPLATES
from cbmlib.workbench.report.content import Content
from cbmlib.workbench.report.summary import of_the_data
from cbmlib.workbench.report.wording import classes_named
from cbmlib.workbench.tables.words import count, few

_MOST_CONCEPTS_NAMED = 20


def methods_paragraphs(content: Content) -> dict[str, str]:
    """The paragraphs on the data, the model, the baselines and the statistics, by those names."""
    model = content.evaluation.model
    parts = {
        "data": of_the_data(content) + _design(content),
        "model": [
            *_images(model),
            description(model),
            *_training(model),
            *_adapting(model),
            *_threshold(content),
        ],
        "baselines": _baselines(content),
        "statistics": _statistics(content),
    }
    return {name: " ".join(sentences) for name, sentences in parts.items() if sentences}


def description(model: Model) -> str:
    """What the method does. A method of your own says so in its class attribute `description`."""
    if model.method_name not in BUILT_IN:
        own = vars(type(model.method)).get("description")  # an inherited one would be untrue
        return own or "[This method is not one of cbmlib's. Describe it here.]"
    template = TEMPLATES.get_template(f"methods/{model.method_name.replace('+', '_')}.txt")
    values = {"own": model.method.settings, "depths": model.backbone.depths, "model": model}
    return " ".join(unescape(template.render(values)).split())  # whoever shows it will escape it


def references(paragraphs: dict[str, str]) -> list[str]:
    """The works that the paragraphs cite."""
    lines = TEMPLATES.get_template("methods/references.txt").render().splitlines()
    entries = (line.split(" | ") for line in lines)
    return [entry for key, entry in entries if any(key in text for text in paragraphs.values())]


def _design(content: Content) -> list[str]:
    evaluation = content.evaluation
    unit = "Images" if evaluation.data.patients is None else "Patients"
    counts = evaluation.model.provenance.counts
    sentences = []
    if evaluation.cross_validated:
        sentences.append(f"{unit} were dealt into the folds at random, stratified by class.")
    elif evaluation.own_split and evaluation.data.splits is not None:
        sentences.append("The test set was that of the data's own split, where it names one.")
    elif evaluation.own_split:
        sentences.append(f"{unit} were split at random in the ratio 7:1:2, stratified by class.")
    if evaluation.data.patients is None:
        sentences.append("Patients were not identified, so each image counted as one.")
    if evaluation.data.units is not None:
        sentences.append("A case's class probabilities were the means over its images.")
    if counts.get("validation"):
        sentences.append(f"A further {count(counts['validation'], 'image')} served for validation.")
    if evaluation.model.locates and evaluation.data.rois:
        sentences.append(
            "The model found each tested lesion by itself. The marks on the tested images played "
            "no part in its predictions."
        )
    if internal := evaluation.internal:
        how = "a held-out test set" if internal.folds is None else "cross-validation"
        cases = count(len(set(internal.cases.data.ids)), "case")
        sentences.append(f"The internal scores are from {how}, on {cases} of the development data.")
    if evaluation.developed_on:
        sentences.append(
            "The model and its threshold were fixed before they met the external cases."
        )
    if evaluation.design.get("skip_missing"):
        sentences.append("Any row of the table whose image was absent was left out.")
    return sentences


def _images(model: Model) -> list[str]:
    settings = model.training_settings
    name = plots.NAMES.get(model.method_name, model.method_name)
    start = "pretrained" if settings.pretrained else "randomly initialised"
    use = "frozen" if settings.frozen else f"fine-tuned, with {settings.augment} augmentation"
    use = use.replace("none augmentation", "no augmentation")
    if settings.tuned_blocks:
        use = f"fine-tuned in {settings.tuned_blocks} of its last blocks, with no augmentation"
    if settings.head_first:
        use = f"frozen at first, and then {use} and with fixed batch normalisation"
    fitted = "stretched" if settings.resize == "stretch" else "cropped centrally and resized"
    sentences = [
        f"We used the method {name} of cbmlib {cbmlib.__version__}, on a {start} "
        f"{model.backbone.blueprint['name']} that was {use}.",
        f"Each image was {fitted} to {settings.image_size} × {settings.image_size} pixels"
        + (f", at a zoom of {settings.zoom:g}." if settings.zoom > 1 else "."),
    ]
    if settings.blank:
        sentences.append(f"The part {settings.blank} (x0 y0 x1 y1, in shares) was painted black.")
    if model.has_concepts:
        concepts = few([concept.in_words() for concept in model.schema], _MOST_CONCEPTS_NAMED)
        sentences.append(
            f"The model reports {count(len(model.schema), 'finding')}: {concepts}. A missing label "
            "was treated as unknown, and never as absent."
        )
    if model.has_concepts and (readings := model.provenance.counts.get("readings")):
        sentences.append(
            f"Training had {count(readings, 'reading')}. An image's target for each value was the "
            "share of its readers who chose it."
        )
    return sentences


def _training(model: Model) -> list[str]:
    settings = model.training_settings
    sentences = []
    if source := model.provenance.source:
        kind = "synthetic image" if source["name"] in SYNTHETIC else "image"
        sentences.append(
            f"A score for {few(source['matched'], _MOST_CONCEPTS_NAMED)} was first learned on "
            f"{count(source['images'], kind)} of the dataset {source['name']}, by ridge "
            "regression. Our own labels then revised its weight in each finding's logit."
        )
    trained = "The class head alone was then trained" if _only_its_head(model) else "Training ran"
    sentences.append(
        f"{trained} for {count(len(model.history), 'epoch')} with the optimiser "
        f"{settings.optimizer}, a learning rate of {settings.learning_rate:g} on a "
        f"{settings.schedule} schedule, batches of up to {settings.batch_size}, and seed "
        f"{settings.seed}."
    )
    return sentences


def _adapting(model: Model) -> list[str]:
    if not model.provenance.adapted:
        return []
    return [
        "The model was then recalibrated on local cases, with its weights fixed. Its class logits "
        f"were multiplied by {model.calibration.slope:.2f} and given an intercept for each class, "
        "by maximum likelihood with Gaussian priors around no change. The local scores after "
        "adapting are cross-validated by patient."
    ]


def _only_its_head(model: Model) -> bool:
    return model.method.fits_bottleneck_first and model.training_settings.frozen


def used_settings(model: Model) -> dict[str, object]:
    """The settings, without those that had no effect on this model."""
    training = model.training_settings
    unused = []
    if training.frozen:
        unused += ["backbone_rate", "tuned_blocks", "head_first"]
    if training.frozen or training.tuned_blocks:
        unused += ["augment"]
    if not model.provenance.counts.get("validation", 1):
        unused += ["patience"] if training.keep == "average" else ["patience", "keep"]
    if model.backbone.depths == 1:
        unused += ["depths"]
    if _only_its_head(model):
        unused += ["concept_weight", "imbalance_weights"]
    settings = asdict(training) | asdict(model.method.settings)
    return {name: value for name, value in settings.items() if name not in unused and value != ""}


def _threshold(content: Content) -> list[str]:
    decision = content.evaluation.model.decision
    if decision.threshold is None or decision.positive is None:
        return ["The diagnosis was the class with the highest probability."]
    name = classes_named(content.evaluation, decision.positive)
    rule = f"{name} from a probability of {decision.threshold:.3f} up"
    if not decision.sensitivity:
        where = (
            "of the local cases" if content.evaluation.model.provenance.adapted else "in training"
        )
        each = " Each fold's model had its own." if content.evaluation.cross_validated else ""
        return [f"The model diagnoses {rule}, which was the mean risk {where}.{each}"]
    aim = f"to reach a sensitivity of {decision.sensitivity:.0%}"
    rank = []
    if decision.patients is not None:
        rank = [
            "For a sensitivity s and m positive cases, a threshold lay just under the risk of rank "
            "s(m + 1) from the top, rounded up, or under the lowest if there were too few. "
            "Cases of one patient counted as fewer, by their design effect."
        ]
    if content.evaluation.cross_validated:
        how = "by three inner folds of its training images"
        if "set aside" in content.evaluation.results.threshold_kind:
            how = "on a fifth of its training images, which were set aside"
        return [
            f"Each fold's threshold was chosen {aim} {how}. The final model diagnoses {rule}, a "
            "threshold that was chosen on the out-of-fold predictions.",
            *rank,
        ]
    shortfall = filter(None, [decision.shortfall()])
    chosen = f"That was chosen {aim} on {decision.chosen_on}."
    return [f"The model diagnoses {rule}. {chosen}", *rank, *shortfall]


def _baselines(content: Content) -> list[str]:
    evaluation = content.evaluation
    rivals = content.evaluation.rivals
    sentences = []
    if "regression" in rivals and "untuned" in evaluation.results.baseline_kind:
        sentences.append("We compared with an untuned logistic regression on the mean features.")
    elif "regression" in rivals:
        sentences.append(
            "We compared with a logistic regression for the class, and a ridge regression for any "
            "finding. They had the model's own features and training images, and their L2 "
            "penalties were chosen by three inner folds."
        )
    if "predicted class" in rivals and evaluation.data.labeled.any():
        labels = "training" if evaluation.results.looked_up.size else "scored"
        sentences.append(
            "Each finding was compared with its prevalence in each class, among the "
            f"{labels} labels, weighted by the model's class probabilities. It counted as seen in "
            "the image if its AUROC was clearly above both that and 50%, and it led "
            "within the classes. Otherwise it counted as seen together with the diagnosis if its "
            "AUROC within the classes was clearly above 60%."
        )
    if "covariates" in rivals:
        names = few(map(str, evaluation.covariates.columns), _MOST_CONCEPTS_NAMED)
        sentences.append(
            f"A tuned logistic regression predicted the class from {names}, with the training "
            "median and an indicator for a missing number. A second also read the model's "
            "log-odds, which for training cases came from three inner folds."
        )
    return sentences


def _statistics(content: Content) -> list[str]:
    evaluation = content.evaluation
    unit = "images" if evaluation.data.patients is None else "patients"
    sentences = [
        "The 95% intervals are Wilson's (Wilson, 1927), with an effective sample size. For a share "
        "of cases, that allows for repeated patients. For any other score it comes from the "
        f"variance over {DRAWS} bootstrap resamples of {unit}, with Student's t. A difference has "
        "the t interval from the same, paired resamples."
    ]
    pooled = evaluation.internal or evaluation.predictions
    if pooled.folds is not None:
        sentences.append(
            f"The {'internal ' * bool(evaluation.internal)}scores are "
            "pooled over all out-of-fold predictions, and a finding's AUROC "
            "compares only images of one fold. Such predictions are correlated (Bates et al., "
            "2024), so a score's variance was multiplied by "
            f"{pooled.inflation:.1f}. "
            "For a difference in AUROC or Brier score between frozen models, the factor was "
            "smaller where the signal was strong, if the interval then excluded zero. "
            "These factors are cbmlib's own. They were chosen "
            "by simulation, and are not from that paper. A main score or difference also took in "
            "variance between the folds' models."
        )
    if content.calibration_line:
        sentences.append("The calibration's slope and intercept have sandwich variances.")
    if len(content.decision):
        sentences.append("Net benefit is that of a decision curve (Vickers and Elkin, 2006).")
    return sentences
