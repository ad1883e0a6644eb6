"""Every stated limit. Each is far above real use; docs/limits.md explains them."""

RECIPE_BYTES = 1_000_000
TEXT_BYTES = 50_000_000  # of a text or a JSON file that `load` reads
YAML_VALUES = 100_000  # with aliases expanded
NESTING = 40  # of YAML, of an expression, and of definitions that use each other
RECIPES_USED = 500
USE_DEPTH = 20
PATTERN_NODES = 100
PATTERN_DEFINITIONS = 200  # uses, when all are written out
PATTERN_ALTERNATIVES = 256

EXPRESSION_STEPS = 1_000_000  # for one match, or one record
ARRAY_ELEMENTS = 100_000_000  # computed for one match, beyond what the weights that were read allow
RUN_ELEMENTS = 300_000_000  # the same, for one step of a recipe
ELEMENTS_PER_WEIGHT_ELEMENT = 32
INTEGER_BITS = 256
RUN_STEPS = 5_000_000  # for one step of a recipe, plus the next line for each node of the model
RUN_STEPS_PER_NODE = 2_000
EXPORT_STEPS_PER_NODE = 20_000  # in place of that. Each character that it puts together counts.

MATCHER_STEPS = 200_000  # at one node
REWRITES = 1_000  # by one repeating rule, plus the next line for each node of the model
REWRITES_PER_NODE = 3
STEP_ROUNDS = 50
ROUND_NODES = 1_000  # at which a repeating step ends early, plus the next line for each node that it began with
ROUND_NODES_PER_NODE = 6
NODES = 20_000  # that a model may grow to, plus the next line for each node that it had
NODES_PER_NODE = 30
EXPANDED_NODES = 100_000  # that one step may make by inlining or unrolling
UNROLLED_ROUNDS = 2_000
LOWERING_DEPTH = 64  # rules that lower what the one before has built
LOWERING_TRIES = 4_000  # replacements that are built in search of a way for one node

RUNTIME_SECONDS = 300  # for one model in onnxruntime, and by default in the user's runtime
FEED_ELEMENTS = 200_000_000
PROBED_LIMITS = 200  # rounds of `probe` for one model
EXPERIMENTS = 32  # for one limit

REPOSITORY_FILES = 20_000  # at one commit
REPOSITORY_BYTES = 1_000_000_000
