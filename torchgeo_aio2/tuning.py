"""The tuned constants, each with its reason. Limits on input and memory stand where they apply."""

# The trigger.
#: Optimizer steps in each span that a plateau compares, so that short epochs do not look flat.
#: Few labels are learnt, and then memorised, sooner: they get the shorter span.
PLATEAU_STEPS = (120, 40)
#: The relative gain in IoU from one span to the next below which the curve has levelled off.
PLATEAU_GAIN = 0.05
#: The share of the way from chance to a perfect IoU below which a flat curve is a slow start.
LEARNT_SHARE = 0.05
#: A later network has learnt for longer, so it is the best unless its score is this much lower.
#: With few labels, the held-out score rests on a handful of objects, and gets the wider tolerance.
BEST_TOLERANCE = (0.01, 0.2)

# Few labels.
#: A network can memorise which objects are missing among this few given ones, and not this many.
FEW_OBJECTS, MANY_OBJECTS = 30, 1000
#: Until it is measured, the warm-up on few labels allows for this share of objects being missing.
MISSING_SHARE = 0.65
#: With the fewest labels, background is not taught down to this share of the threshold. That
#: costs precision, so it goes with the square of their scarcity.
FAINT_SHARE = 0.5
#: That guard fades as the labelled share of predictions falls through this range: so much
#: unlabelled area is likelier the teacher's error, which must be taught as background.
PLAUSIBLE_PRECISION = (0.15, 0.27)
#: On less labelled ground than this, a pretrained compact encoder does better frozen.
FROZEN_PIXELS = 8_000_000
#: The default learning rate, and that of the compact decoder alone, which spoils no encoder.
LEARNING_RATE, DECODER_RATE = 0.001, 0.004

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
#: `augment: full` scales by up to e to this power, either way: from 0.74 to 1.35.
LOG_ZOOM = 0.3
#: Its largest changes of colour, as logarithms of gains and in deviations of a band.
JITTER_SATURATION, JITTER_CONTRAST, JITTER_BRIGHTNESS, JITTER_TINT = 0.4, 0.3, 0.4, 0.12
#: The default mapped area reaches this many typical objects beyond the labels, or this many pixels.
MARGIN_OBJECTS, MARGIN_PIXELS = 3, 64

# `auto`.
#: Small objects are from this many to twice as many pixels wide; narrower ones are often missed.
SMALL_WIDTH = 18
#: Imagery is not coarsened below this area, nor enlarged beyond this one, which is quick to search.
LEAST_PIXELS, UPSAMPLED_PIXELS = 250_000, 4_000_000
PATCH_RANGE = (64, 256)
#: A batch on a CPU, and the largest on a GPU.
BATCH_PIXELS = (1 << 16, 1 << 19)
#: The steps of the shortest epoch, the longest on a CPU, and the longest on a GPU.
EPOCH_STEPS = (20, 250, 500)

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
