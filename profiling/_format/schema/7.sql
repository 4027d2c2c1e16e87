-- Format 7 stores most tasks in chunks. The views `tasks` and `dependencies` show those too.

-- Tasks that succeeded without a callback. events/task_chunk.py lists the fields of a record.
CREATE TABLE task_chunks (
    run INTEGER NOT NULL,
    origin_ns INTEGER NOT NULL,  -- the run's clock at its start
    names TEXT NOT NULL,         -- JSON: the ids of the texts that the records refer to
    records TEXT NOT NULL        -- JSON: a list of numbers for each task
);

-- The tasks in the chunks, with the columns of `task_rows`.
CREATE VIEW chunked_task_rows AS
SELECT run,
    CAST(json_extract(value, '$[0]') AS INTEGER) AS id,
    CAST(json_extract(value, '$[1]') AS INTEGER) AS name,
    CAST(ifnull(json_extract(value, '$[11]'), 1) AS INTEGER) AS runs_on,
    CAST(ifnull(json_extract(value, '$[12]'), 0) AS INTEGER) AS priority,
    CAST(0 AS INTEGER) AS outcome,
    CAST(NULL AS INTEGER) AS error,
    json_extract(value, '$[10]') AS follows,
    CAST(json_extract(value, '$[2]') AS INTEGER) AS worker_id,
    CAST(json_extract(value, '$[3]') - origin_ns AS INTEGER) AS submit_ns,
    CAST(json_extract(value, '$[3]') - origin_ns + json_extract(value, '$[4]') AS INTEGER)
        AS ready_ns,
    CAST(json_extract(value, '$[3]') - origin_ns + json_extract(value, '$[4]')
        + json_extract(value, '$[6]') AS INTEGER) AS start_ns,
    CAST(json_extract(value, '$[5]') AS INTEGER) AS ready_to_pushed,
    CAST(json_extract(value, '$[7]') AS INTEGER) AS pop_to_start,
    CAST(ifnull(json_extract(value, '$[13]'), 0) AS INTEGER) AS popped_to_start,
    CAST(ifnull(json_extract(value, '$[14]'), 0) AS INTEGER) AS acquired_to_start,
    CAST(json_extract(value, '$[8]') AS INTEGER) AS start_to_end,
    CAST(ifnull(json_extract(value, '$[15]'), 0) AS INTEGER) AS end_to_release,
    CAST(json_extract(value, '$[9]') AS INTEGER) AS end_to_released,
    CAST(NULL AS INTEGER) AS callback_start_ns,
    CAST(NULL AS INTEGER) AS callback_end_ns,
    CAST(nullif(json_extract(value, '$[16]'), -1) AS INTEGER) AS preempted,
    CAST(nullif(json_extract(value, '$[18]'), 0) AS NUMERIC) AS flops,
    CAST(nullif(json_extract(value, '$[17]'), -1) AS INTEGER) AS cpu
FROM task_chunks, json_each(records);

DROP VIEW tasks;

CREATE VIEW tasks AS
SELECT t.run, id, n.text AS name, worker_id, priority,
    outcome = 1 AS failed, outcome = 2 AS cancelled, e.text AS error,
    submit_ns,
    ready_ns AS push_start_ns,
    ready_ns + ready_to_pushed AS push_end_ns,
    start_ns - pop_to_start AS pop_start_ns,
    start_ns - popped_to_start AS pop_end_ns,
    start_ns - popped_to_start AS acquire_data_start_ns,
    start_ns - acquired_to_start AS acquire_data_end_ns,
    start_ns,
    start_ns + start_to_end AS end_ns,
    start_ns + start_to_end + end_to_release AS release_data_start_ns,
    start_ns + start_to_end + end_to_released AS release_data_end_ns,
    callback_start_ns, callback_end_ns,
    preempted AS preempted_ns, flops, cpu AS cpu_ns
FROM (SELECT * FROM task_rows UNION ALL SELECT * FROM chunked_task_rows) AS t
CROSS JOIN texts AS n ON n.run = t.run AND n.text_id = t.name  -- CROSS: decode each chunk once
LEFT JOIN texts AS e ON e.run = t.run AND e.text_id = t.error;

-- The dependencies of the tasks and steps that are not in chunks.
CREATE VIEW dependency_rows AS
SELECT run, t.id, value AS depends_on FROM task_rows AS t, json_each(follows)
UNION ALL
SELECT run, s.id, value FROM step_rows AS s, json_each(follows);

DROP VIEW dependencies;

CREATE VIEW dependencies AS
SELECT * FROM dependency_rows
UNION ALL
SELECT run, t.id, value FROM chunked_task_rows AS t, json_each(follows);
