"""Where each claim belongs in *Deep Learning*, by Goodfellow, Bengio and Courville."""

from typing import NamedTuple


class Chapter(NamedTuple):
    number: int
    title: str

    def __str__(self) -> str:
        return f"{self.number}. {self.title}"


# Each chapter has the beginnings of its claims' ids. The longest that fits an id decides.
_CONTENTS = {
    Chapter(3, "Probability and Information Theory"): (
        "estimation.bayes-rule graphical.gaussian-mixture operation.entropy operation.kl_"
        " operation.variance units.softplus"
    ),
    Chapter(4, "Numerical Computation"): (
        "numerics. calculus. optim.steepest optim.newton-step optim.newton-speed optim.least-"
        " optim.principal optim.gradient-descent optim.line-search optim.ill- optim.descent-rate"
        " optim.projected optim.reparam optim.lagrange operation.log_softmax operation.logsumexp"
        " operation.newton_step operation.l2_norm operation.sensitivities"
    ),
    Chapter(5, "Machine Learning Basics"): (
        "regression. estimation. estimation.bayes-rule-conjugate learning. pca. network.kernel-"
        " operation.least_squares operation.mean_squared operation.pca_"
    ),
    Chapter(6, "Deep Feedforward Networks"): (
        "units. loss. network. xor. backprop. estimation.conditional- operation."
    ),
    Chapter(7, "Regularization for Deep Learning"): (
        "regularization. learning.early-stopping learning.shared- operation.ridge"
    ),
    Chapter(8, "Optimization for Training Deep Models"): (
        "optim. learning.empirical-risk network.nonconvex network.initial- operation.layer_norm"
        " operation.rms_norm"
    ),
    Chapter(10, "Sequence Modeling: Recurrent and Recursive Nets"): (
        "recurrent. optim.clipping operation.clip_"
    ),
    Chapter(12, "Applications"): "operation.attention transformer.",
    Chapter(13, "Linear Factor Models"): (
        "factor. pca.maximum-likelihood autoencoder.linear-pca autoencoder.sparse-coding"
    ),
    Chapter(14, "Autoencoders"): "autoencoder.",
    Chapter(15, "Representation Learning"): "autoencoder.pretraining",
    Chapter(16, "Structured Probabilistic Models for Deep Learning"): "graphical. sampling.",
    Chapter(17, "Monte Carlo Methods"): "markov. sampling.gibbs operation.stationary_",
    Chapter(18, "Confronting the Partition Function"): (
        "graphical.gradient-estimates autoencoder.rbm-sampling"
    ),
    Chapter(19, "Approximate Inference"): "graphical.variational graphical.mixture-em",
    Chapter(20, "Deep Generative Models"): "autoencoder.vae autoencoder.rbm",
}
_BEGINNINGS = {start: chapter for chapter, starts in _CONTENTS.items() for start in starts.split()}


def chapter_of(claim_id: str) -> Chapter:
    return _BEGINNINGS[max(filter(claim_id.startswith, _BEGINNINGS), key=len)]
