# Two network cameras, each with the settings that suit its view, and a log of what they saw.
#
#     DOOR_PASSWORD=... flstream run --config configs/home.yaml

cameras:
  door:
    source: rtsp://door.example/stream1
    username: admin
    password: ${DOOR_PASSWORD}
    # People are near this camera, so skipping the small sizes saves most of the work.
    pipeline:
      - model: person
        min_size: 120

  # A camera's 640x480 substream costs a seventh of its 1080p main stream.
  garden: rtsp://garden.example/substream

jsonl: seen.jsonl
