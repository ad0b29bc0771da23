"""The largest models and samples that we take. Each limit on models is far above real ones."""

# Protobuf cannot hold more in one message.
MESSAGE_BYTES = 2**31 - 1
# In the graph and its functions together. Inlining stops here too.
NODES = 2_000_000
# Functions within functions. Analyses recurse over this depth, and never over a graph's.
NESTING = 64
# What an archive may unpack to. A larger model can be given as a folder.
ARCHIVE_BYTES = 2**34
ARCHIVE_FILES = 10_000

# What one file or folder of samples may hold, after decompression. NumPy's files count as one request.
SAMPLE_RECORDS = 1_000_000
SAMPLE_BYTES = 2**30
# How many of those are used. Each runs in both models, whenever the two are compared.
SAMPLES_USED = 128
