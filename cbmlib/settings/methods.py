"""Each method's own settings."""

from dataclasses import dataclass

from cbmlib.settings.base import Settings, choice, number


@dataclass(frozen=True)
class ConceptSettings(Settings):
    """The settings of every concept method.

    Attributes:
        concept_weight: The weight of the concept loss.
        categorical: "softmax" makes the values of a categorical concept compete. "bits" gives
            each its own sigmoid, as the papers do.
        balance: Weigh each observed label by how rare its value is among the observed ones.
        imbalance_weights: Weigh each concept by its negatives over its positives, in the losses on
            labels and on pseudo-labels, as HyperCBM's released code does. The recipe ignores it.
        anchor: How far apart "present" and "absent" start, whatever the image. Far apart, the
            class head learns to read the probabilities, and so heeds corrections. The head
            then starts from how often each concept is labelled present in each class, and each
            concept at its prevalence. 0 gives the ordinary random start of the papers, except that
            on a frozen backbone's centred features each concept still starts at its prevalence.
    """

    concept_weight: float = number(2.0)
    categorical: str = choice("softmax", "bits")
    balance: bool = False
    anchor: float = number(4.0)
    imbalance_weights: bool = False


@dataclass(frozen=True)
class CBMSettings(ConceptSettings):
    """CBM's own settings.

    Attributes:
        mode: "joint" trains concepts and class together. The others train the concepts first,
            then the class head: "sequential" on predicted concepts, "independent" on true ones.
    """

    mode: str = choice("joint", "sequential", "independent")


@dataclass(frozen=True)
class CEMSettings(ConceptSettings):
    """The settings of CEM and of the methods built on it.

    Attributes:
        embedding_size: The length M of each embedding.
        randint: The chance that an observed label replaces its prediction in a training step.
    """

    embedding_size: int = number(16, 1)
    randint: float = number(0.25, 0, 1)


@dataclass(frozen=True)
class CBMWithSSLSettings(ConceptSettings):
    """The baselines' own settings.

    Attributes:
        neighbors: How many labelled images vote on a pseudo-label.
        pseudo_weight: The weight of the loss against the pseudo-labels.
    """

    neighbors: int = number(12, 1)
    pseudo_weight: float = number(0.1)


@dataclass(frozen=True)
class CEMWithSSLSettings(CBMWithSSLSettings, CEMSettings):
    """The baselines' settings and CEM's."""


@dataclass(frozen=True)
class SSCBMSettings(CEMSettings):
    """SSCBM's own settings.

    Attributes:
        neighbors: How many labelled images vote on a pseudo-label.
        alignment_weight: The weight of the loss between heatmaps and pseudo-labels.
    """

    neighbors: int = number(12, 1)
    alignment_weight: float = number(0.1)


@dataclass(frozen=True)
class HyperCBMSettings(SSCBMSettings):
    """HyperCBM's own settings. With both parts off it is SSCBM.

    Attributes:
        hecrl: Refine the concept embeddings over a hypergraph.
        k_min: The fewest neighbours in a concept's hyperedge.
        initial_ratio: The share of concepts whose similarities set the threshold (Eq. 1).
        hidp: Vote anew before each epoch, and weigh the voters by smoothed feature maps.
        epsilon: The radius of HIDP's balls. The paper's is 6; what suits depends on the backbone.
        epsilon_quantile: With no `epsilon`, the radius is this quantile of an image's distances.
        learn_theta: Learn Eq. 9's Theta, by letting the heatmaps read the smoothed maps too.
            Otherwise no gradient reaches it, and it is the identity.
    """

    hecrl: bool = True
    k_min: int = number(2, 1)
    initial_ratio: float = number(0.2, 0, 1)
    hidp: bool = True
    epsilon: float | None = number(None)
    epsilon_quantile: float = number(0.1, 0, 1)
    learn_theta: bool = False


@dataclass(frozen=True)
class ProCoSASettings(ConceptSettings):
    """ProCoSA's own settings.

    Attributes:
        bottleneck: "embedding" is CEM's; "scalar" is CBM's.
        embedding_size: The length M of the embeddings and of the heatmaps' vectors.
        e_step: "literal" is Eq. 7 as printed. "derived" adds the evidence of the class.
        iterations: Of the derived E-step.
        prior_strength: lambda_align, the weight of the heatmaps in the E-step. The preset has 0.1.
        temperature: tau_a, of the softmax that pools a heatmap.
        gate_threshold: tau, how sure a heatmap must be to enter the E-step.
        gate_share: kappa, as a share of the concepts' bits; at least one passes.
        offset: Learn an offset for each alignment logit, which otherwise starts far above 0.
        smoothing: Moves the observed labels this far towards an even split.
        alignment_weight: lambda_a, the weight of Eq. 13.
        spatial_weight: lambda_s, the weight of Eq. 14. The paper has 0.2.
        ramp: The share of the epochs over which the prior and Eq. 13 grow from 0.
        reduction: "sum" adds Eq. 13, 14 and 16 over the concepts, as printed. "mean" divides all
            three by the number of concepts, so that one set of weights suits any dataset.
    """

    bottleneck: str = choice("embedding", "scalar")
    embedding_size: int = number(32, 1)
    e_step: str = choice("derived", "literal")
    iterations: int = number(5)
    prior_strength: float = number(0.0)
    temperature: float = number(0.2, 1e-3)
    gate_threshold: float = number(0.7, 0, 1)
    gate_share: float = number(0.1, 0, 1)
    offset: bool = True
    smoothing: float = number(0.01, 0, 1)
    alignment_weight: float = number(1.0)
    spatial_weight: float = number(0.0)
    ramp: float = number(0.1, 0, 1)
    reduction: str = choice("mean", "sum")


@dataclass(frozen=True)
class RecipeSettings(ConceptSettings):
    """The recipe's own settings. Each can switch one of its parts off.

    Attributes:
        pooling: "windows" reads each channel's mean and spread in several regions: around the
            lesion if training has ROIs, and otherwise around the middle of the image. "mean" reads
            only its mean over the whole image, and uses no ROI.
        guess_from: What a concept is learned from: "both" the class and the image, the "class"
            alone, or the "image" alone. "nothing" is "image" with no pseudo-labels, which only a
            fine-tuned backbone would learn from.
        lean: How far to move the cut for calling a finding towards its rare values. At 0 the
            likeliest value is called, and at 1 the one that has gained most on its prevalence, as
            with `balance`. No probability changes. A strict bottleneck has no lean.
        side_channel: With True, the diagnosis is p(y | x, answers), and so reads the image too.
            False is a strict bottleneck: the diagnosis reads each finding's likeliest value, or
            the answer, and nothing finer. With "hidden" it reads the findings' exact
            probabilities. Those carry the class unseen, so a true answer can do harm.
        crop: With ROIs, describe a square around the lesion, and not the whole image. A backbone
            that is fine-tuned reads the whole image.
    """

    pooling: str = choice("windows", "mean")
    guess_from: str = choice("both", "class", "image", "nothing")
    lean: float = number(0.3, 0, 1)
    side_channel: bool | str = choice(True, False, "hidden")
    crop: bool = True


BUILT_IN: dict[str, type[Settings]] = {
    "blackbox": Settings,
    "cbm": CBMSettings,
    "cem": CEMSettings,
    "cbm+ssl": CBMWithSSLSettings,
    "cem+ssl": CEMWithSSLSettings,
    "sscbm": SSCBMSettings,
    "hypercbm": HyperCBMSettings,
    "procosa": ProCoSASettings,
    "recipe": RecipeSettings,
}
