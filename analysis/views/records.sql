-- One row for each record. Only in an unsealed run, which sets `partial`, may the last line be torn.
-- With the variable `attachment` set to an attachment's name, these are its records instead of the run's own.
CREATE VIEW records AS
SELECT
    CASE
        WHEN getvariable('attachment') IS NULL THEN parse_dirpath(filename)
        ELSE parse_dirpath(parse_dirpath(parse_dirpath(filename)))
    END AS run,
    split_part(submission_id, ':', 1) AS run_id,
    split_part(submission_id, ':', 2) AS episode_id,
    * EXCLUDE (filename)
FROM read_json(
    run_files(coalesce('attachments/' || getvariable('attachment')::VARCHAR || '/', '') || 'records.jsonl'),
    format = 'newline_delimited', filename = true, hive_partitioning = false,
    ignore_errors = (getvariable('partial') IS TRUE),
    columns = {
        submission_id: 'VARCHAR', task_id: 'VARCHAR', claim: 'VARCHAR', status: 'VARCHAR',
        execution: 'STRUCT(actual_inference BOOLEAN, provider VARCHAR, receipt_sha256 VARCHAR,
                           source_revision VARCHAR, model VARCHAR, model_revision VARCHAR)',
        verifier: 'STRUCT(kind VARCHAR, version VARCHAR, result BOOLEAN, expression VARCHAR, findings JSON)',
        provenance: 'STRUCT(source_url VARCHAR, source_type VARCHAR, dataset_revision VARCHAR)',
        integrity: 'STRUCT(bundle_sha256 VARCHAR)',
        truth_boundary: 'VARCHAR'
    }
)
WHERE submission_id IS NOT NULL
