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

# The given objects' style.
#: Land cover sprawls, and has all sizes. In a countable class, half of the area is in objects of at
#: most so many median areas, and objects fill this share of their convex hulls. The first pair is
#: for square objects, which may be sheds and factories; the second for others.
COUNTABLE = (20, 0.7), (4, 0.88)
#: Nor is a class countable if its typical object has fewer pixels than this in the label files.
SPECK_PIXELS = 6
#: A class is square from this agreement of its walls' directions: 1 for boxes, and 0 for discs.
SQUARE_SHARE = 0.7

# Parting objects that touch.
#: An outline is taught this many pixels wider on each side, since a map is no more exact.
OUTLINE_RADIUS = 1
#: Parting weighs how sure the network is of each object, so it starts from these times lower odds.
FAINT_ODDS = 2.5
#: A fragment grows from pixels below this outline probability that fill this share of an object.
SEED_OUTLINE, SEED_SHARE = 0.5, 0.01
#: Fragments are never joined across a wall of this mean outline probability.
SURE_WALL = 0.95
#: The log-odds that an object has an IoU over 0.5 with a real one: a logistic regression on the
#: candidates of Kampala, Banepa and Nepal, with drop seeds 10 to 12.
RIGHT_AS_DRAWN = {
    'one': 0.3,
    'log_odds': 0.32,
    'small': 1.6,
    'rectangular': 2.7,
    'ragged': -1.0,
    'weak_rim': -4.4,
    'weak_walls': -2.7,
    'shared': -2.3,
    'small_and_shared': 1.4,
    'large_and_divided': -3.0,
    'edge': 1.9,
    'small_at_edge': -3.5,
}
#: Object F1 is highest if candidates below about half of it are left out.
LEAST_SCORE = 0.3
#: An object that the imagery's border cuts has to be completed, so its score counts this much.
EDGE_SCORE = 0.8

# Outlines. Lengths are in pixels, and angles in radians.
#: The squared error that one more wall must save, as a share of the cube of the object's side, and
#: at least.
WALL_PRICE, LEAST_WALL_PRICE = 0.0045, 3
#: The factors on that for a wall along, across and aslant: to try a slanted object, and otherwise.
SLANTED_PRICES, SQUARE_PRICES = (0.3, 0.3, 0.4), (1, 1, 5)
#: An object is slanted if square walls have this many times the error, and then from this angle.
SLANT_GAIN, SLANT_ANGLE = 14, 0.08
#: A wall is put on a neighbour's that runs within this angle and distance for this share of it.
SNAP_ANGLE, SNAP_PIXELS, SNAP_SHARE = 0.15, 1.5, 0.3
#: Below this radius any blurred object is round. Above, it is if it strays by this share at most.
ROUND_PIXELS, ROUND_ERROR = 4, 0.03
#: Walls that change an object's area by more than this factor do not describe it.
LEAST_FIT = 0.7
#: A wall gives way to a neighbour, rather than be nicked, if that loses this share of the area.
NICK_SHARE = 0.08
#: The deviation of the blur along a smooth outline, and half the width of a sliver.
SMOOTHING, SLIVER_PIXELS = 2, 0.75

# Alignment. Lengths are in pixels.
#: By default, moves are sought up to this many widths of a typical object, within these bounds.
REACH_SIDES, REACH_RANGE = 1.4, (8, 64)
#: The weights of the imagery's edges, the edges of the prediction, and the predicted outlines.
EVIDENCE_WEIGHTS = 1, 0.5, 2
#: The numbers of neighbours that are asked in turn, until they agree on a move.
AGREEING_OBJECTS = 16, 64, 256
#: They do if its score is this many deviations of chance, and no other move gets this share of it.
CLEAR_PEAK, CLEAR_RIVAL = 6, 0.85
#: Land cover has vague edges, so it moves only on the evidence of this many objects or stretches.
LEAST_COVER_MATCHES = 64
#: The longest move scores this much less than an equally good short one.
FAR_DISCOUNT = 0.15
#: The field is a plane through this many objects within this distance, each of which may differ
#: from it by this share of its side.
FIELD_OBJECTS, FIELD_REACH, FIELD_SLACK = 40, 20_000, 0.07
#: No map is more exact than this, nor than this share of a side, so shorter moves are not made.
LEAST_MOVE = 1.2, 0.05
#: An object up to this side may move on its own, by up to this share of its width. Further off, the
#: match could as well be the roof next door.
OWN_SIDE, OWN_REACH = 128, 0.65
#: None does unless well-placed objects match by this much: samples drawn inside a field do not.
LEAST_MATCH = 0.3
#: It must then match by this share of a well-placed object's score, gain this share of that, and
#: cover at most this share more of other given objects.
OWN_HEIGHT, OWN_GAIN, OWN_OVERLAP = 0.5, 0.28, 0.15
#: Offsets are measured before training and after this step. Then the steps so far grow by the first
#: factor while the offsets still change, and by the second once they have settled.
FIRST_SURVEY, SURVEY_GROWTH = 100, (2, 10)
#: A measurement looks at this many pixels, or this share of those trained on or searched.
SURVEY_PIXELS, SURVEY_SHARE = 4_000_000, 0.05
#: An export measures up to this many pixels in any case.
EXPORT_SURVEY_PIXELS = 64_000_000
#: On large imagery it stops after this many, or a sixteenth, if of at least so many objects there
#: less than this share moves.
GLANCE_PIXELS, GLANCE_OBJECTS, GLANCE_MOVED = 2_000_000, 100, 0.02
#: A given object can be called absent only if the imagery covers this share of it.
SEEN_SHARE = 0.8
#: Its score is lower by this share if its outline follows edges as well as others' do.
EDGE_DOUBT = 0.3

# Sampling.
#: A default epoch has at least this many batches, or the teacher's curve would be noise.
MIN_BATCHES = 10
#: Random patches often miss a class with a smaller share of pixels, so some are drawn around it.
RARE_SHARE = 0.02
#: `sampling: objects` draws this share of the patches around objects.
OBJECT_SHARE = 0.4
#: It enlarges this share of all patches, by up to e to this power (4.5). A few labels rarely
#: include large objects, for which small ones then stand in.
CLOSE_UP_SHARE, LOG_CLOSE_UP = 0.25, 1.5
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
LEAST_PIXELS, UPSAMPLED_PIXELS = 250_000, 8_000_000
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
#: The least and the most additions in a class's random sample; 80 fix their precision to a tenth.
SAMPLE_RANGE = 20, 80
#: Precision is estimated in this many bands of score, each with as many additions.
SCORE_BANDS = 4
#: The deviation of the logarithm of the objects that a right addition stands for.
COUNT_ERROR = 0.04
#: A model that finds less than this share of the given objects has learnt little.
LEARNT_FINDS = 0.3
#: It has memorised the map if it finds, or adds, less than this share of what it should.
MEMORISED_SHARE = 0.65
#: Fewer additions than this on held-out ground may be one unmapped street, and show nothing.
CLUSTER_OBJECTS = 8
#: It has also memorised it if its held-out IoU is below that share of a training IoU above this.
ROTE_IOU = 0.6
#: A rejected object may come back larger by this share of its side, and leave a fringe.
FRINGE_SHARE = 0.3
#: The IoU from which two outlines are one object; a redrawn or shifted one keeps about this much.
SAME_OBJECT = 0.25
