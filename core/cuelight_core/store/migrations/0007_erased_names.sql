CREATE TABLE IF NOT EXISTS erased_names (
    name String,
    at_ms Int64
)
ENGINE = ReplacingMergeTree(at_ms)
PARTITION BY intDiv(at_ms, 86400000)
ORDER BY name;
