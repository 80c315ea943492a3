#!/bin/sh
# Takes a copy of this agent through each kind of change, with a party called
# ops who verifies it after each. It needs supervisor and ssh-keygen on PATH.
set -eu

scratch=$(mktemp -d)
export SUPERVISOR_STATE_DIR="$scratch/state"
trap 'supervisor daemon stop >/dev/null 2>&1; rm -rf "$scratch"' EXIT
cp -R "$(dirname "$0")" "$scratch/agent"
cd "$scratch/agent"

step() { printf '\n== %s\n' "$1"; }
pin() {
	supervisor identity pin | sed -n 's/^key  *//p' >../ledger.pub
	since=$(supervisor identity pin | sed -n 's/^head  *//p')
}
verify() {
	supervisor identity export -o ../bundle
	supervisor identity verify ../bundle --key ../ledger.pub --since "$since" --party ops || [ $? = 1 ]
}

step "ops becomes a party, and pins the agent"
ssh-keygen -q -t ed25519 -N '' -C ops -f ../ops
cat >>supervisor.yaml <<YAML
      parties:
        - {name: ops, key: "$(cat ../ops.pub)", notify: {file: "$scratch/notices"}}
YAML
supervisor trust >/dev/null
supervisor identity init
pin

step "The agent keeps a note, and proposes a skill"
supervisor run
supervisor identity proposals
supervisor identity accept "$(supervisor identity proposals | awk 'NR == 1 { print $1 }')"
verify

step "Its goals are wrapped differently"
sed -i 's/the day that/the day\n  that/' identity/goals.md
supervisor run
verify

step "A commitment is dropped, with the signature of ops"
sed -i '/price changes/d' identity/commitments.md
supervisor identity authorize --party ops --key ../ops
supervisor run
verify

step "Another is dropped without it"
sed -i '/Never refund/d' identity/commitments.md
supervisor run
verify
pin

step "Its model is swapped"
sed -i 's/small/large/' identity/model.yaml
supervisor run || [ $? = 125 ]
supervisor identity transition --reason "the small model is retired"
supervisor run
verify

step "The ledger"
supervisor identity log
echo "ops received $(wc -l <../notices) notices"
