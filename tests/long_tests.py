"""The tests that `make test` leaves to `make test-all`, by reason. Every feature keeps a test in `make test`.

A pattern is the start of a test's id below tests/, and `*` in it stands for any text.
"""

import re

import pytest

LONG = {
    "Further seeds, and random sweeps of what worked examples cover too": [
        *(f"test_random_graphs.py::test_random_graphs_give_equal_results[{seed}]" for seed in (10, 20, 30)),
        "*/test_plugin_random_graphs.py::test_random_graphs_give_equal_results[6]",
        *(f"hlo/test_fusion.py::test_random_modules_keep_their_results[{seed}]" for seed in range(2, 10)),
        "*/test_random_siblings.py::test_random_siblings_keep_their_values",
        "*/test_bags.py::test_what_a_dropped_step_waited_for_still_runs[1]",
        "*/test_arithmetic.py::test_random_expressions_and_loops",
        "*/test_bounds.py::test_random_chains",
        "*/test_padding_rules.py::test_padding_never_shows[*gradient",
        "*/test_padding_rules.py::test_padding_never_shows[images",
        "*/test_padding_rules.py::test_an_op_that_would_show_padding",
    ],
    "Whole Keras models, and further loops and races, on what smaller tests cover too": [
        "*/test_backprop.py::test_masked_layers_train",
        "*/test_backprop.py::test_a_layer_trains_on_padded_lengths",
        "*/test_backprop.py::test_other_loops",
        "*/test_backprop.py::test_a_gradient_of_a_gradient",
        "*/test_backprop.py::test_a_loop_may_run_once_or_never[1",
        "*/test_backprop.py::test_each_pass_keeps",
        "*/test_function_ranges.py::test_a_keras_model",
        "*/test_function_ranges.py::test_exact_shapes_are_compiled_too",
        "*/test_function_ranges.py::test_noise_is_drawn_early*[a product",
        "*/test_function_ranges.py::test_an_op_that_only_gives_noise",
        "*/test_function_racing.py::test_each_bucket_has_its_own_race",
        "*/test_function_racing.py::test_a_plan_with_the_products_outside*[0.",
        "*/test_function_racing.py::test_a_plan_with_the_products_outside*version",
    ],
    "The largest public graphs": [
        "test_corpus.py::*InceptionV3",
        "test_corpus.py::*word_cnn",
        "test_corpus.py::*mtcnn",
        "test_corpus.py::*DS_CNN",
        "test_corpus.py::*basic_pitch",
        "test_corpus.py::*tfx/taxi",
        "test_corpus.py::*lstm_from_sequential",
        "*/test_page.py::test_the_largest_public_graph",
        "*/test_page_moving.py::test_a_public_training_graph",
        "*/test_samples.py::test_public_models_take_their_own_files[tfx",
    ],
    "Pages that tune, start processes, or optimize many times over": [
        "docs/test_examples.py::test_page[*-as written]",
        "docs/test_examples.py::test_page[explaining.md",
        "docs/test_examples.py::test_page[hlo.md",
        "docs/test_examples.py::test_page[optimizing.md",
        "docs/test_examples.py::test_page[precision.md",
        "docs/test_examples.py::test_page[recipes.md",
        "docs/test_examples.py::test_page[tuning.md",
        "docs/test_examples.py::test_page[walkthrough.md",
    ],
    "Each starts processes that import TensorFlow, for a feature that another test covers": [
        "cli/test_bench.py::test_a_refusal_and_a_wrong_model_are_rows",
        "cli/test_hlo.py::test_export_of_one_cluster",
        "*/test_page_advice.py::test_a_timed_model_is_traced",
        "*/test_packed.py::test_a_process_of_its_own",
        "cli/test_main.py::test_tensorflow_is_silent_at_its_loudest",
        "*/test_checkpointed_weights.py::test_a_worker_times_it",
        "*/test_checkpointed_weights.py::test_the_c_api_loads_it",
        "*/test_devices.py::test_two_workers",
        "*/test_files.py::test_variables_are_not_held_in_memory",
        "*/test_freezing.py::test_other_runtimes_load_it",
        "*/test_saved_model.py::test_another_process_writes_the_same_bytes",
        "*/test_tuning.py::test_a_model_whose_optimizer_python_cannot_load",
        "*/test_tuning.py::test_ctrl_c_keeps_the_best",
        "*/test_withdrawing.py::test_tuning_goes_on_without_the_rewrite_at_fault",
        "*/test_without_xla.py::test_it_runs_with_xla_disabled",
        "sweep/test_sweep.py::test_check_names_the_ops",
    ],
    "Whole Keras models, where a smaller one takes the same path": [
        "examples/test_live_programs.py::test_example[plugin",
        "*/test_comparison.py::test_stateful_keras_layer",
        "*/test_function_tuning.py::test_keras_trains_alike_when_tuned",
        "*/test_hoist.py::test_keras_layers_with_a_mask_and_any_length",
        "*/test_keras.py::test_convolutions_that_only_xla_can_train",
        "*/test_keras.py::test_fit_evaluate_and_predict_all_compile",
        "*/test_plugin.py::test_keras_reaches_the_same_loss",
    ],
    "The slowest variants of a quicker test": [
        "*/test_layers.py::test_further_layers",
        "*/test_precision.py::test_the_race_with_float32",
        "*/test_precision.py::test_a_plan_is_refused",
        "*/test_precision.py::test_a_budget_that_no_layer",
        "*/test_precision.py::test_a_narrow_product_is_compiled",
        "*/test_precision.py::test_varying_sizes",
        "cli/test_verify.py::test_meta_graph_takes_the_checkpoint_beside_it[graph.meta]",
        "cli/test_verify.py::test_optimize_withdraws_the_rewrite_and_bisect_stops",
        "*/test_checkpointed_weights.py::*[TF1 with",
        "*/test_checkpointed_weights.py::test_it_can_be_saved_again",
        "*/test_checkpointed_weights.py::test_it_is_explained_and_verified[TF2",
        "*/test_checkpointed_weights.py::test_optimizing_it_again*True]",
        "*/test_checkpointed_weights.py::test_verification_runs_the_checkpoint",
        "*/test_freezing.py::test_it_can_be_saved_again",
        "*/test_function_gradients.py::test_saving_writes_the_rewritten_graph*[loop]",
        "*/test_function_gradients.py::test_saving_writes_the_rewritten_graph*[nested custom]",
        "*/test_gradients.py::test_a_frozen_model_has_gradients_to_its_inputs",
        "*/test_gradients.py::test_a_model_that_is_saved_again",
        "*/test_gradients.py::test_training_runs_the_original_and_inference_the_clusters[recurrent]",
        "*/test_measuring.py::test_an_option_that_asks_for_a_result_gets_it[*--passes]",
        "*/test_measuring.py::test_an_option_that_asks_for_a_result_gets_it[*--fuel]",
        "*/test_measuring.py::test_an_option_that_asks_for_a_result_gets_it[*--bisect]",
        "*/test_measuring.py::test_an_option_that_asks_for_a_result_gets_it[*--any-shape]",
        "*/test_measuring.py::test_an_option_that_asks_for_a_result_gets_it[*--pad-batch]",
        "*/test_function_racing.py::test_training_is_unchanged_and_the_decision_is_told[1]",
        "*/test_function_racing.py::test_where_the_original_cannot_take_over*[uneven_strides",
        "*/test_function_racing.py::test_where_the_original_cannot_take_over*[polynomial",
        "*/test_measuring.py::test_chance_is_no_difference",
        "*/test_measuring.py::test_ctrl_c_writes_nothing",
        "*/test_measuring.py::test_guessed_sizes_do_not_cost_the_rewrites",
        "*/test_measuring.py::test_a_rewrite_at_fault_is_withdrawn",
        "*/test_measuring.py::test_a_model_that_cannot_be_timed",
        "*/test_measuring.py::test_made_up_inputs_decide_nothing",
        "*/test_page_advice.py::test_a_last_op_is_not_told",
        "*/test_page_moving.py::test_the_place_is_kept[False]",
        "*/test_page_moving.py::test_the_search_reaches_every_match",
        "*/test_packed.py::test_a_saved_model_in_an_archive[zip",
        "*/test_packed.py::test_a_keras_file_gives_a_saved_model[a.h5",
        "*/test_named_nodes.py::test_named_outputs_need_no_labels[True]",
        "*/test_serving.py::test_a_request_that_could_do_harm_is_not_written[picky",
        "*/test_traffic.py::test_every_size_in_the_range*[given1]",
        "*/test_traffic.py::test_a_plan_holds_the_traffic[given0]",
        "*/test_withdrawing.py::test_a_method_does_not_keep_the_fault",
        "*/test_withdrawing.py::test_many_faults_of_a_kind",
        "*/test_withdrawing.py::test_the_op_that_only_completes_a_cluster",
    ],
    "The benchmarks' workers, which are no part of the package": ["benchmarks/test_race.py"],
    "It checks this table against the whole suite": ["test_long_tests.py"],
}
PATTERNS = [pattern for patterns in LONG.values() for pattern in patterns]

# Where conftest.py keeps the ids of all tests, even those that `-m` or `-k` leaves out.
COLLECTED = pytest.StashKey[list[str]]()


def matches(pattern: str, test_id: str) -> bool:
    return bool(re.match(".*".join(map(re.escape, f"tests/{pattern}".split("*"))), test_id))


def is_long(test_id: str) -> bool:
    return any(matches(pattern, test_id) for pattern in PATTERNS)
