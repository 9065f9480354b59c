"""Mistake bounds for the online rules, and margin guarantees for the SVM.

Every bound rounds outward: rounding error can make it a little larger, never smaller.
"""

from ._best import BestHinge, best_freund_schapire, best_hinge, best_novikoff, best_passive_aggressive
from ._guarantees import generalization, leave_one_out
from ._mistakes import freund_schapire, hinge, novikoff, passive_aggressive

__all__ = [
    "BestHinge", "best_freund_schapire", "best_hinge", "best_novikoff", "best_passive_aggressive", "freund_schapire",
    "generalization", "hinge", "leave_one_out", "novikoff", "passive_aggressive",
]  # fmt: skip
