-- The path of the file `name` in each folder that the variable `runs` lists. Without it, in the current folder.
CREATE MACRO run_files(name) AS
    list_transform(coalesce(getvariable('runs'), ['.']), lambda folder: folder || '/' || name)
