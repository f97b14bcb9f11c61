-- One row for each engine start or attachment.
-- To save reading a large run's other receipts, the variable `boot_shards` may list the only files that hold any.
CREATE VIEW boots AS
SELECT parse_dirpath(parse_dirpath(filename)) AS run, * EXCLUDE (filename, type)
FROM read_json(
    coalesce(getvariable('boot_shards'), run_files('receipts/[0-9]*.jsonl*')),
    format = 'newline_delimited', filename = true, hive_partitioning = false,
    maximum_object_size = coalesce(getvariable('line_bytes'), 134217728),
    ignore_errors = (getvariable('partial') IS TRUE),
    columns = {
        type: 'VARCHAR', model: 'VARCHAR', written: 'TIMESTAMP', harness: 'VARCHAR',
        asked: 'JSON', reported: 'JSON', machine: 'JSON',
        hosting: 'STRUCT(provider VARCHAR, cold VARCHAR, omits_zero BOOLEAN, left_out JSON,
                         price STRUCT(input DOUBLE, output DOUBLE, cached_input DOUBLE, cache_write DOUBLE))',
        usage: 'STRUCT(requests BIGINT, unmetered BIGINT, input_tokens BIGINT, cached_tokens BIGINT,
                       written_tokens BIGINT, output_tokens BIGINT)'
    }
)
WHERE type = 'boot'
