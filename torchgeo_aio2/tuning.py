"""The tuned constants, each with its reason. Limits on input and memory stand where they apply."""

# The trigger.
#: Optimizer steps in each span that a plateau compares, so that short epochs do not look flat.
PLATEAU_STEPS = 120
#: The relative gain in IoU from one span to the next below which the curve has levelled off.
PLATEAU_GAIN = 0.05
#: The share of the way from chance to a perfect IoU below which a flat curve is a slow start.
LEARNT_SHARE = 0.05
#: A later network has learnt for longer, so it is the best unless its score is this much lower.
BEST_TOLERANCE = 0.01

# Correction.
#: Calibration raises log-odds in up to this many steps of this size: 0.08 becomes 0.5.
RAISE_STEPS, RAISE_STEP = 10, 0.25
#: Decay of the running counts per batch: one batch has too few objects, and old ones are stale.
CALIBRATION_MEMORY, COMPLETENESS_MEMORY = 0.99, 0.98
#: About this share of the teacher's confident pixels is labelled even if the labels are complete.
TEACHER_PRECISION = 0.88
#: Additions get full weight once the labelled share is this much lower, more than noise explains.
TRUST_SPAN = 0.25
#: Pixels this close to a given object were looked at by whoever drew it.
NEAR_LABEL = 2
#: The CCT paper's bounds on a tag's activation; pixels between them are too unsure to label.
TAG_OBJECT, TAG_BACKGROUND = 0.30, 0.05

# Sampling.
#: A default epoch has at least this many batches, or the teacher's curve would be noise.
MIN_BATCHES = 10
#: Random patches often miss a class with a smaller share of pixels, so some are drawn around it.
RARE_SHARE = 0.02

# Export and review.
#: Predictions overshoot a label by up to this share of a typical object's side.
SLIVER_SHARE = 0.08
#: Objects under this share of a usual one's area are mostly specks.
SMALL_SHARE = 0.25
#: The pixels of a small and of a typical object, where no label tells: a shed and a house at 1 m.
SMALL_PIXELS, TYPICAL_PIXELS = 16, 100
#: Bounds on the default least area, and on the typical area that scores are measured against:
#: labels such as lakes and fields are so large that a real object could count as a speck.
MIN_AREA_RANGE, FULL_SCORE_PIXELS = (4, 400), 10_000
#: A rejected object may come back larger by this share of its side, and leave a fringe.
FRINGE_SHARE = 0.3
#: The IoU from which two outlines are one object; a redrawn or shifted one keeps about this much.
SAME_OBJECT = 0.25
