#!/usr/bin/env bash
# Rebuilds the bundled `person` model. docs/person.md describes the data.
#
#     tools/train_person.sh DATA [OUTPUT]
#
# DATA holds these folders, the first two with annotations in any form that flstream reads:
#     voc07/train         PASCAL VOC 2007's train split
#     inria/train         INRIA Person's training photos of people
#     inria/backgrounds   INRIA Person's training photos without people
set -euo pipefail
data=${1:?usage: $0 DATA [OUTPUT]}
output=${2:-$(dirname "$0")/../plugins/flstream_plugins/models/person.safetensors}

# INRIA leaves many people unlabelled, so its photos are not searched for background.
flstream train detector "$data/voc07/train" --partial "$data/inria/train" \
  --backgrounds "$data/inria/backgrounds" --label person --min-size 50 --output "$output" \
  --credit "INRIA Person (Dalal and Triggs, 2005), training photos" \
  --credit "PASCAL VOC 2007 (Everingham, Van Gool, Williams, Winn and Zisserman), train split"
