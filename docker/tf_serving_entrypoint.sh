#!/bin/sh
# The image's entry point. Of two flags with one name the later counts, so the container's arguments override these.
exec tensorflow_model_server --port=8500 --rest_api_port=8501 \
  --model_name="$MODEL_NAME" --model_base_path="$MODEL_BASE_PATH/$MODEL_NAME" "$@"
