"""From a model to an answer: means, relativities, scores on other rows, importance and transforms."""
