"""Reference implementations of the mathematics of deep learning, in NumPy alone."""

# Several names a line keep the whole interface on a few screens.
# fmt: off
# ruff: noqa: I001, RUF022
from reference.chains.markov import (
    chain_period, evolve_distribution, is_irreducible, simulate_chain, stationary_distribution,
)
from reference.chains.mixing import (
    chain_autocorrelation, correlogram, mixing_time, spectral_gap, total_variation_distance,
)
from reference.graphical.approximate_inference import (
    LoopyBeliefs, MeanFieldFit, loopy_belief_propagation, mean_field, mean_field_bound,
)
from reference.graphical.discrete_models import (
    BayesianNetwork, DiscreteModel, EnergyModel, Factor, FactorGraph, MarkovNetwork,
    joint_table_parameters, relay_race, shared_cold,
)
from reference.graphical.discrete_sampling import (
    MixingError, ancestral_sample, gibbs_sample, gibbs_transition_matrix,
)
from reference.graphical.exact_inference import (
    all_marginals, as_bayesian_network, log_evidence, log_partition, log_partition_gradient,
    marginal,
)
from reference.graphical.gaussian_mixtures import (
    GaussianMixture, GaussianMixtureFit, fit_gaussian_mixture, gaussian_mixture_em,
    gaussian_mixture_log_density, gaussian_mixture_posterior,
)
from reference.graphical.separation import Separation, d_separated, separated
from reference.graphical.structure_learning import (
    LearnedStructure, bic_score, fit_bayesian_network, greedy_structure_search,
)
from reference.learning.classifiers import (
    CategoricalNaiveBayes, GaussianNaiveBayes, categorical_naive_bayes, classification_accuracy,
    gaussian_naive_bayes,
)
from reference.learning.conditionals import condition_joint, conditional_mean, conditional_median
from reference.learning.estimators import (
    BiasVariance, bias_variance, enumerated_bias_variance, simulated_bias_variance,
)
from reference.learning.generalization import (
    CrossValidation, Fold, cross_validate, empirical_risk, k_fold_splits, noise_corrected_losses,
)
from reference.learning.likelihood import (
    BetaParameters, GaussianParameters, Posterior, bayes_update, bernoulli_mle,
    beta_bernoulli_update, gaussian_mean_update, gaussian_mle,
)
from reference.learning.linear_models import (
    LinearModel, elastic_net, lasso, linear_regression, soft_threshold,
)
from reference.learning.logistic import (
    LogisticModel, SeparableDataError, logistic_gradient, logistic_regression,
)
from reference.learning.moments import (
    sample_autocorrelation, sample_covariance, sample_mean, sample_standard_deviation,
    sample_variance,
)
from reference.learning.polynomials import PolynomialModel, polynomial_regression
from reference.learning.regression import AccuracyWarning, least_squares, mse_gradient, ridge
from reference.networks.backprop import (
    Backpropagation, FlowNode, backpropagate, flow_depth, flow_forward,
)
from reference.networks.kernels import (
    gaussian_kernel, kernel_ridge, polynomial_kernel, polynomial_kernel_features,
)
from reference.networks.network_training import (
    MLPObjective, MLPTraining, mlp_gradient, mlp_loss, mlp_objective, mlp_train,
)
from reference.networks.perceptrons import (
    ForwardPass, Layer, LayerGradient, MLPGradient, NonFiniteError, Primitive, mlp_backward,
    mlp_flatten, mlp_forward, mlp_init, mlp_unflatten,
)
from reference.networks.recurrent import (
    JacobianProduct, RNNGradient, RNNPass, jacobian_product, rnn_backward, rnn_forward,
    rnn_step_jacobians,
)
from reference.networks.xor import learn_xor, xor_data, xor_linear_fit, xor_network
from reference.operations.activations import (
    absolute, absolute_vjp, gelu, gelu_tanh, gelu_tanh_vjp, gelu_vjp, hard_tanh, hard_tanh_vjp,
    log_sigmoid, log_sigmoid_vjp, maxout, maxout_vjp, relu, relu_vjp, sigmoid, sigmoid_vjp, silu,
    silu_vjp, softplus, softplus_vjp, tanh, tanh_vjp,
)
from reference.operations.layers import linear, linear_vjp, swiglu, swiglu_vjp
from reference.operations.loss import (
    gaussian_nll, gaussian_nll_vjp, l1_penalty, l1_penalty_vjp, l2_penalty, l2_penalty_vjp,
    mean_absolute_error, mean_absolute_error_vjp,
)
from reference.operations.norms import (
    clip_by_norm, clip_by_norm_vjp, l2_norm, l2_norm_vjp, layer_norm, layer_norm_vjp,
    mean_squared_error, mean_squared_error_vjp, rms_norm, rms_norm_vjp, variance, variance_vjp,
)
from reference.operations.probabilities import (
    binary_cross_entropy, binary_cross_entropy_vjp, cross_entropy, cross_entropy_vjp, entropy,
    entropy_vjp, kl_divergence, kl_divergence_vjp, log_softmax, log_softmax_vjp, logsumexp,
    logsumexp_vjp, softmax, softmax_vjp,
)
from reference.operations.quantization import (
    Quantized, dequantize_float8, dequantize_float8_vjp, quantize_float8, quantize_float8_vjp,
)
from reference.operations.transformer import (
    attention, attention_vjp, rotary_embedding, rotary_embedding_vjp, rotary_tables,
)
from reference.operations.units import rbf, rbf_vjp
from reference.optimization.adam import (
    AdamStep, adam_step, adam_step_vjp, adamw_step, adamw_step_vjp,
)
from reference.optimization.calculus import (
    CriticalPoint, classify_critical_point, condition_number, directional_derivative,
    finite_difference_gradient, finite_difference_hessian, finite_difference_jacobian,
)
from reference.optimization.constraints import (
    ConstrainedMinimum, constrained_quadratic_minimum, project_ball, project_box, project_simplex,
)
from reference.optimization.directions import newton_step, steepest_direction
from reference.optimization.minimization import (
    DivergenceError, EarlyStoppingState, Minimization, StopReason, early_stopping_step, minimize,
)
from reference.optimization.optimizers import (
    MomentumState, backtracking_step, gradient_step, line_search_step, minibatch_indices,
    momentum_step, projected_gradient_step, sgd_step,
)
from reference.optimization.second_order import (
    IndefiniteCurvatureError, SingularCurvatureError, coordinate_sweep, exact_step_size,
    natural_gradient_step, newton_update,
)
from reference.representations.autoencoder_objectives import (
    autoencoder_objective, corrupt_inputs, psd_objective, vae_objective,
)
from reference.representations.autoencoders import (
    Autoencoder, AutoencoderFit, AutoencoderLoss, autoencoder_flatten, autoencoder_init,
    autoencoder_train, autoencoder_unflatten, linear_autoencoder, pretrain_stack,
)
from reference.representations.boltzmann import (
    RBM, rbm_contrastive_divergence, rbm_free_energy, rbm_gibbs, rbm_hidden_probabilities,
    rbm_log_likelihood, rbm_log_likelihood_gradient, rbm_log_partition, rbm_train,
    rbm_visible_probabilities,
)
from reference.representations.code_penalties import (
    contractive_penalty, student_t_penalty, student_t_penalty_vjp,
)
from reference.representations.factor_models import (
    FactorFit, FactorModel, FactorPosterior, factor_analysis, factor_covariance,
    factor_log_likelihood, factor_posterior, factor_sample, probabilistic_pca,
)
from reference.representations.principal_components import (
    PrincipalComponents, pca, pca_decode, pca_encode, pca_variances,
)
from reference.representations.sparse_coding import clip_atoms, psd_codes, sparse_codes

__all__ = [
    # Operations, with their gradients
    "absolute", "absolute_vjp", "gelu", "gelu_tanh", "gelu_tanh_vjp", "gelu_vjp", "hard_tanh",
    "hard_tanh_vjp", "log_sigmoid", "log_sigmoid_vjp", "maxout", "maxout_vjp", "relu", "relu_vjp",
    "sigmoid", "sigmoid_vjp", "silu", "silu_vjp", "softplus", "softplus_vjp", "tanh", "tanh_vjp",
    "binary_cross_entropy", "binary_cross_entropy_vjp", "cross_entropy", "cross_entropy_vjp",
    "entropy", "entropy_vjp", "kl_divergence", "kl_divergence_vjp", "log_softmax",
    "log_softmax_vjp", "logsumexp", "logsumexp_vjp", "softmax", "softmax_vjp",
    "clip_by_norm", "clip_by_norm_vjp", "l2_norm", "l2_norm_vjp", "layer_norm", "layer_norm_vjp",
    "mean_squared_error", "mean_squared_error_vjp", "rms_norm", "rms_norm_vjp", "variance",
    "variance_vjp",
    "attention", "attention_vjp", "rotary_embedding", "rotary_embedding_vjp", "rotary_tables",
    "linear", "linear_vjp", "swiglu", "swiglu_vjp",
    "Quantized", "dequantize_float8", "dequantize_float8_vjp", "quantize_float8",
    "quantize_float8_vjp",
    "rbf", "rbf_vjp",
    "gaussian_nll", "gaussian_nll_vjp", "l1_penalty", "l1_penalty_vjp", "l2_penalty",
    "l2_penalty_vjp", "mean_absolute_error", "mean_absolute_error_vjp",
    # Least squares and linear models
    "AccuracyWarning", "least_squares", "mse_gradient", "ridge",
    "LinearModel", "elastic_net", "lasso", "linear_regression", "soft_threshold",
    "PolynomialModel", "polynomial_regression",
    "LogisticModel", "SeparableDataError", "logistic_gradient", "logistic_regression",
    "CategoricalNaiveBayes", "GaussianNaiveBayes", "categorical_naive_bayes",
    "classification_accuracy", "gaussian_naive_bayes",
    # Estimation and generalization
    "sample_autocorrelation", "sample_covariance", "sample_mean", "sample_standard_deviation",
    "sample_variance",
    "BiasVariance", "bias_variance", "enumerated_bias_variance", "simulated_bias_variance",
    "BetaParameters", "GaussianParameters", "Posterior", "bayes_update", "bernoulli_mle",
    "beta_bernoulli_update", "gaussian_mean_update", "gaussian_mle",
    "condition_joint", "conditional_mean", "conditional_median",
    "CrossValidation", "Fold", "cross_validate", "empirical_risk", "k_fold_splits",
    "noise_corrected_losses",
    # Calculus and optimization
    "CriticalPoint", "classify_critical_point", "condition_number", "directional_derivative",
    "finite_difference_gradient", "finite_difference_hessian", "finite_difference_jacobian",
    "newton_step", "steepest_direction",
    "MomentumState", "backtracking_step", "gradient_step", "line_search_step", "minibatch_indices",
    "momentum_step", "projected_gradient_step", "sgd_step",
    "AdamStep", "adam_step", "adam_step_vjp", "adamw_step", "adamw_step_vjp",
    "IndefiniteCurvatureError", "SingularCurvatureError", "coordinate_sweep", "exact_step_size",
    "natural_gradient_step", "newton_update",
    "ConstrainedMinimum", "constrained_quadratic_minimum", "project_ball", "project_box",
    "project_simplex",
    "DivergenceError", "EarlyStoppingState", "Minimization", "StopReason", "early_stopping_step",
    "minimize",
    # Networks
    "ForwardPass", "Layer", "LayerGradient", "MLPGradient", "NonFiniteError", "Primitive",
    "mlp_backward", "mlp_flatten", "mlp_forward", "mlp_init", "mlp_unflatten",
    "MLPObjective", "MLPTraining", "mlp_gradient", "mlp_loss", "mlp_objective", "mlp_train",
    "learn_xor", "xor_data", "xor_linear_fit", "xor_network",
    "gaussian_kernel", "kernel_ridge", "polynomial_kernel", "polynomial_kernel_features",
    "Backpropagation", "FlowNode", "backpropagate", "flow_depth", "flow_forward",
    "JacobianProduct", "RNNGradient", "RNNPass", "jacobian_product", "rnn_backward", "rnn_forward",
    "rnn_step_jacobians",
    # Representations
    "PrincipalComponents", "pca", "pca_decode", "pca_encode", "pca_variances",
    "FactorFit", "FactorModel", "FactorPosterior", "factor_analysis", "factor_covariance",
    "factor_log_likelihood", "factor_posterior", "factor_sample", "probabilistic_pca",
    "Autoencoder", "AutoencoderFit", "AutoencoderLoss", "autoencoder_flatten", "autoencoder_init",
    "autoencoder_train", "autoencoder_unflatten", "linear_autoencoder", "pretrain_stack",
    "autoencoder_objective", "corrupt_inputs", "psd_objective", "vae_objective",
    "contractive_penalty", "student_t_penalty", "student_t_penalty_vjp",
    "clip_atoms", "psd_codes", "sparse_codes",
    "RBM", "rbm_contrastive_divergence", "rbm_free_energy", "rbm_gibbs", "rbm_hidden_probabilities",
    "rbm_log_likelihood", "rbm_log_likelihood_gradient", "rbm_log_partition",
    "rbm_visible_probabilities", "rbm_train",
    # Markov chains
    "chain_period", "evolve_distribution", "is_irreducible", "simulate_chain",
    "stationary_distribution",
    "chain_autocorrelation", "correlogram", "mixing_time", "spectral_gap",
    "total_variation_distance",
    # Graphical models
    "BayesianNetwork", "DiscreteModel", "EnergyModel", "Factor", "FactorGraph", "MarkovNetwork",
    "joint_table_parameters", "relay_race", "shared_cold",
    "Separation", "d_separated", "separated",
    "all_marginals", "as_bayesian_network", "log_evidence", "log_partition",
    "log_partition_gradient", "marginal",
    "LoopyBeliefs", "MeanFieldFit", "loopy_belief_propagation", "mean_field", "mean_field_bound",
    "ancestral_sample", "gibbs_sample", "gibbs_transition_matrix", "MixingError",
    "LearnedStructure", "bic_score", "fit_bayesian_network", "greedy_structure_search",
    "GaussianMixture", "GaussianMixtureFit", "fit_gaussian_mixture", "gaussian_mixture_em",
    "gaussian_mixture_log_density", "gaussian_mixture_posterior",
]
