-- Whether an engine setting changes accuracy, in challenge blocks and in determinism blocks with expected answers.
-- Accuracy and its 95% Wilson interval are those of the `challenge` and `determinism_accuracy` tables.
-- The difference from the model's first setting is paired by task, over the tasks that got replies under both. A task's
-- samples are averaged first, and it is `gained` or `lost` if its share of right replies rose or fell.
-- The difference's interval is 95%, on the distinct prompts, or in lockstep on the batches: see paired_bound.
-- A reply without an answer is not a wrong one. Where one side of a pair has more of those, the end of the interval that
-- favours that side counts them as right. A setting that ran on other hardware than the first gets no reading.
-- `higher` and `lower` also need 6 tasks that changed, since 5 would all go one way by chance in one study of 16.
WITH hardware AS (
    SELECT model, list_sort(list_distinct(list(
        coalesce(machine ->> '$.gpus[0].name', concat_ws(' x ', machine ->> 'cpu', machine ->> 'cores'))
    ))) AS hardware
    FROM boots
    GROUP BY model
),
outcomes AS (
    SELECT * EXCLUDE (arms), flatten([arm.answers FOR arm IN arms]) AS answers
    FROM (
        SELECT episode_id, status, unnest(json_transform(verifier.findings, '{
            "complete": "BOOLEAN", "second_chance": "BOOLEAN", "expected_answer": "VARCHAR", "arms": [{"answers": ["VARCHAR"]}]
        }'))
        FROM records
    )
),
graded AS (
    SELECT
        model, setting_of, setting, place, place = min(place) OVER (PARTITION BY setting_of) AS is_first,
        condition, block, design ->> 'title' AS contrast, design ->> 'family' AS family, episodes.task_id, status,
        md5(request ->> 'messages') AS prompt_digest, design ->> '$.lockstep.cluster' AS lockstep_batch,
        if(kind = 'challenge', status <> 'ROUTE_ERROR', complete AND NOT second_chance) AS replied,
        if(
            kind = 'challenge', (status = 'PROVEN')::INTEGER,
            len([answer FOR answer IN answers IF answer = expected_answer]) / nullif(len(answers), 0)
        )::DECIMAL(18, 12) AS hits,
        if(
            kind = 'challenge', (status = 'ABSTAINED')::INTEGER, 1 - list_count(answers) / nullif(len(answers), 0)
        )::DECIMAL(18, 12) AS missing
    FROM episodes JOIN models USING (run, model) LEFT JOIN outcomes USING (episode_id)
    WHERE setting IS NOT NULL AND (
        kind = 'challenge'
        OR (kind = 'determinism' AND (design ->> 'expected') IS NOT NULL AND (design ->> 'contrast') <> 'prefill')
    )
),
by_task AS (
    SELECT
        model, setting_of, condition, block, contrast, family, place, setting, is_first, task_id,
        min(prompt_digest) AS prompt_digest,
        min(coalesce(lockstep_batch, prompt_digest)) AS cluster,
        count(*) AS planned,
        count(*) FILTER (replied AND missing < 1) AS scored,
        count(*) FILTER (replied AND (missing < 1) IS NOT TRUE) AS abstained,
        count(*) FILTER (NOT replied) AS errored,
        count(*) FILTER (status IS NULL) AS unrun,
        sum(hits) FILTER (replied) AS hit_sum,
        sum(missing) FILTER (replied) AS missing_sum,
        (avg(hits) FILTER (replied))::DECIMAL(18, 9) AS hit_share,
        (avg(missing) FILTER (replied))::DECIMAL(18, 9) AS missing_share
    FROM graded
    GROUP BY ALL
),
paired AS (
    SELECT
        *,
        CASE WHEN NOT is_first THEN hit_share - max(hit_share) FILTER (is_first) OVER task END AS change,
        missing_share - max(missing_share) FILTER (is_first) OVER task AS more_missing,
        change + least(more_missing, 0) AS least_change,
        change + greatest(more_missing, 0) AS most_change,
        max(scored) FILTER (is_first) OVER task AS first_scored
    FROM by_task
    WINDOW task AS (PARTITION BY setting_of, condition, block, contrast, family, task_id)
),
counted AS (
    SELECT
        model, setting_of, condition, block, contrast, family, place, setting, is_first,
        sum(COLUMNS('^(planned|scored|abstained|errored|unrun)$'))::BIGINT,
        sum(hit_sum) / nullif(sum(scored + abstained), 0) AS least_right,
        sum(hit_sum + missing_sum) / nullif(sum(scored + abstained), 0) AS most_right,
        count(DISTINCT prompt_digest) FILTER (hit_share IS NOT NULL) AS prompts,
        count(change) AS pairs,
        count(*) FILTER (change > 0) AS gained,
        count(*) FILTER (change < 0) AS lost,
        count(DISTINCT cluster) FILTER (change IS NOT NULL) AS clusters,
        bool_or(scored > 0) FILTER (change IS NOT NULL) AND bool_or(first_scored > 0) FILTER (change IS NOT NULL) AS is_judged,
        avg(change) AS mean_change,
        [avg(greatest(least_change, 0)) FILTER (change IS NOT NULL), avg(greatest(-least_change, 0)) FILTER (change IS NOT NULL)] AS worst,
        [avg(greatest(most_change, 0)) FILTER (change IS NOT NULL), avg(greatest(-most_change, 0)) FILTER (change IS NOT NULL)] AS best
    FROM paired
    GROUP BY model, setting_of, condition, block, contrast, family, place, setting, is_first
),
bounded AS (
    SELECT
        *,
        CASE WHEN scored > 0 THEN prompts END AS size,
        CASE WHEN is_judged THEN paired_bound(worst[1], worst[2], clusters, clusters, -1) + 0 END AS difference_low,
        CASE WHEN is_judged THEN paired_bound(best[1], best[2], clusters, clusters, 1) + 0 END AS difference_high,
        hardware = max(hardware) FILTER (is_first) OVER (PARTITION BY setting_of) AS same_hardware
    FROM counted LEFT JOIN hardware USING (model)
)
SELECT
    setting_of AS model, condition, block, contrast, family, setting, planned, scored, abstained, errored, unrun,
    CASE WHEN scored > 0 THEN round(least_right, 4) END AS accuracy,
    wilson(least_right, size, -1) AS accuracy_low,
    wilson(most_right, size, 1) AS accuracy_high,
    CASE WHEN NOT is_first THEN COLUMNS('^(pairs|gained|lost)$') END,
    CASE WHEN is_judged THEN round(mean_change, 4) + 0 END AS difference, difference_low, difference_high,
    CASE
        WHEN is_first AND scored > 0 THEN 'baseline'
        WHEN is_judged IS NOT TRUE THEN 'no evidence'
        WHEN NOT same_hardware THEN 'other hardware'
        WHEN least(gained + lost, clusters) < 6 THEN 'none shown'
        WHEN difference_low > 0 THEN 'higher'
        WHEN difference_high < 0 THEN 'lower'
        ELSE 'none shown'
    END AS reading
FROM bounded
ORDER BY model, condition, block, batch_of(contrast), contrast, family, place
