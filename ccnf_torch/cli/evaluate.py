"""The `ccnf evaluate` command, which scores a model against labels."""

import json
from argparse import Namespace

from ..core.console import log_message
from ..inference.evaluation import evaluate
from ..inference.predictor import load


def run(options: Namespace) -> int:
    """Print the metrics as JSON, and warn about training rows or mismatched label scales."""
    predictor = load(options.model, options.device)
    metrics = evaluate(predictor, options.labels, options.graph, options.known)
    if "trained_on" in metrics:
        row_count = metrics["trained_on"]
        log_message(f'the model was trained on {row_count:,} of these rows; see "unseen"')
    if "label_range" in metrics:
        labels = "{:g} to {:g}".format(*metrics["label_range"])
        model = "{:g} to {:g}".format(*metrics["model_range"])
        log_message(
            f"the labels run from {labels}, and the model's from {model}. If they are on another "
            "scale, the MSE and the coverage are invalid: rescale them, or use the correlation"
        )
    print(json.dumps(metrics, indent=2))
    return 0
