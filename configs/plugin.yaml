# A stage of your own (crowd.py, beside this file) after the person detector, on the first webcam.

cameras:
  desk: 0

pipeline:
  - model: person
  - stage: crowd:Crowd
    at_least: 2
