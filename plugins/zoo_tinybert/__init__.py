"""TinyBERT: a small encoder that learns the hidden states, attention and outputs of a large one.

Other packages may use these names; the modules are private.
"""

from zoo_tinybert.losses import LayerGap, OutputGap, TeacherLoss, lift_for
from zoo_tinybert.student import LabelledDistillation
from zoo_tinybert.teacher import Teacher

__all__ = ["LabelledDistillation", "LayerGap", "OutputGap", "Teacher", "TeacherLoss", "lift_for"]
