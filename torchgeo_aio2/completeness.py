"""The estimate of how complete labels are, which steers training and stands in the report."""

from typing import Any


def labelled_share(labelled: Any, unlabelled: Any) -> Any:
    """Estimate the share of a class that the labels hold.

    A network finds unlabelled objects about as well as labelled ones, so the labelled share of what
    it finds is that of all. The counts may be numbers, arrays or tensors.

    Args:
        labelled: The pixels that it finds on labels of the class.
        unlabelled: The pixels that it finds where the class could be added.
    """
    return labelled / (labelled + unlabelled)
