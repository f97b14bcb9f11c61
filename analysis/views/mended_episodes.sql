-- `episodes` for an attachment with corrected answers. Its file is two folders below the run that `run` names.
CREATE VIEW episodes AS
SELECT parse_dirpath(parse_dirpath(parse_dirpath(filename))) AS run, * EXCLUDE (filename)
FROM read_json(
    run_files('episodes.jsonl'),
    format = 'newline_delimited', filename = true, hive_partitioning = false,
    maximum_object_size = coalesce(getvariable('line_bytes'), 268435456),
    columns = {
        episode_id: 'VARCHAR', kind: 'VARCHAR', block: 'VARCHAR', task_id: 'VARCHAR', model: 'VARCHAR',
        condition: 'VARCHAR', request: 'JSON', design: 'JSON'
    }
)
