# Does the server's prefix cache change the model's reply?
name: $name
models:
$model
episodes:
  - kind: determinism        # send each prompt cold, warm, cold, warm, and compare the replies
    # Your prompts, in CSV, JSON lines or Parquet. Without this key, 108 shipped ones are used.
    prompts: $data
    max_tokens: 16           # how far the replies are compared. A real study needs 128 or more
    # contrast: load         # compare a reply alone with the same in a batch, instead
