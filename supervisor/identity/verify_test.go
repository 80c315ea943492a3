package identity_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/rig"
	"agent-supervisor/supervisor/identity"
)

// The sample's history is a new skill, a memory note and a dropped commitment.
const (
	firstHead  = "0d7ae9166e89d16d706aa3a5e73c22feb7d2c9e2c4357acab51c54b1d10f8bd3"
	firstState = "f4bc3e8755577694b0f1e1cc019944feec5a220154135fc770c7aa3f5f0598d3"
	lastHead   = "b9b37e9102a49256cb3888dc1740c473737eb014c0dd42194f661092c8761bfe"
)

func sample(t testing.TB) (bundle, key string) {
	t.Helper()
	b, bundleErr := os.ReadFile("testdata/v1/bundle.jsonl")
	k, keyErr := os.ReadFile("testdata/v1/key.pub")
	rig.Must(t, errors.Join(bundleErr, keyErr))
	return string(b), string(k)
}

func TestVerifyVersion1(t *testing.T) {
	bundle, key := sample(t)
	saved := "\ufeff" + strings.TrimSpace(strings.ReplaceAll(bundle, "\n", "\r\n"))
	for since, text := range map[string]string{firstHead: bundle, firstState: saved} {
		r, err := identity.Verify(strings.NewReader(text), identity.Trust{Key: key, Since: since})
		rig.Must(t, err)
		dropped := identity.Edit{Facet: "commitments", Path: "identity/commitments.md", Kind: "dropped", Before: "Never refund more than was paid."}
		if r.Continuous || r.Epoch != 2 || len(r.Steps) != 2 || r.BrokenAt != r.Steps[1].ID ||
			!slices.Equal(r.Steps[0].Expansions, []string{"skills/remind.md"}) || !slices.Equal(r.Steps[1].Commitments, []identity.Edit{dropped}) {
			t.Errorf("since %s: %+v", since, r)
		}
	}
}

func TestVerifyDemands(t *testing.T) {
	bundle, key := sample(t)
	for want, trust := range map[string]identity.Trust{
		"":                    {Since: lastHead, Party: "ops"},
		"not in this history": {Since: strings.Repeat("0", 64)},
		"is not a party":      {Since: lastHead, Party: "billing"},
		"bundle is":           {Since: lastHead, MaxAge: time.Nanosecond},
	} {
		trust.Key = key
		r, err := identity.Verify(strings.NewReader(bundle), trust)
		if err != nil || r.Continuous != (want == "") || !strings.Contains(r.Reason, want) {
			t.Errorf("%+v: %+v, %v", trust, r, err)
		}
	}
}

func TestDamagedBundles(t *testing.T) {
	bundle, key := sample(t)
	lines := slices.Collect(strings.Lines(bundle))
	damaged := []string{"", "text", bundle[:len(bundle)-9], bundle + lines[0], strings.Replace(bundle, "Never refund", "Ever refund", 1)}
	for i := range lines {
		damaged = append(damaged, strings.Join(slices.Delete(slices.Clone(lines), i, i+1), ""),
			strings.Join(slices.Insert(slices.Clone(lines), i, lines[i]), ""))
	}
	// The last change cut out, under the genuine export record.
	damaged = append(damaged, strings.Join(slices.Delete(slices.Clone(lines), len(lines)-4, len(lines)-1), ""))
	for i, text := range damaged {
		if _, err := identity.Verify(strings.NewReader(text), identity.Trust{Key: key, Since: firstHead}); !errors.Is(err, identity.ErrUnverified) {
			t.Errorf("case %d: %v", i, err)
		}
	}
	public, _, _ := ed25519.GenerateKey(nil)
	other, _ := ssh.NewPublicKey(public)
	_, err := identity.Verify(strings.NewReader(bundle), identity.Trust{Key: string(ssh.MarshalAuthorizedKey(other)), Since: lastHead})
	if !errors.Is(err, identity.ErrUnverified) {
		t.Errorf("another key: %v", err)
	}
}

// Holding the ledger's key is not enough to pass off an altering change.
func TestVerifyDecidesAgain(t *testing.T) {
	for name, claim := range map[string]identity.Change{
		"a true expansion": {TouchesIdentity: true, ExpansionOnly: true},
		"untouched":        {},
		"expansion":        {TouchesIdentity: true, ExpansionOnly: true},
		"authorized":       {TouchesIdentity: true, Authorized: true},
		"refinement":       {TouchesIdentity: true, TightlyBounded: true},
		"needs notice":     {TouchesIdentity: true},
	} {
		l, err := ledger.Open(context.Background(), t.TempDir())
		rig.Must(t, err)
		commit := func(state receipt.State, more ...ledger.Record) {
			draft, err := l.Draft(state, "", append([]ledger.Record{{Type: ledger.TypeReceipt, Receipt: &state}}, more...)...)
			rig.Must(t, errors.Join(err, l.Commit(draft)))
		}
		commit(receipt.State{})
		honest, since, after := name == "a true expansion", l.Head, receipt.Snapshot{}.Clone()
		after.Put(map[bool]string{true: receipt.Capabilities, false: receipt.Goals}[honest], "a.md", receipt.Regular, nil)
		claim.ID = l.To(after.Digest()).ID()
		policy := identity.Policy{RequireNotice: true, AllowRefinement: true}
		d := identity.Evaluate(claim, policy)
		commit(after.State, ledger.Record{Type: ledger.TypeClassification, Classification: &ledger.Classification{
			Inputs: ledger.Inputs(claim), Policy: ledger.Policy(policy),
			Verdict: string(d.Verdict), Class: string(d.Class), Directive: string(d.Directive), Digest: d.Digest,
		}}, ledger.Record{Type: ledger.TypeAttestation, Attestation: &ledger.Attestation{}})
		bundle, err := l.Bundle(after.State, ledger.Export{})
		rig.Must(t, err)
		l.Close()
		r, err := identity.Verify(strings.NewReader(string(bundle)), identity.Trust{Key: string(ssh.MarshalAuthorizedKey(l.PublicKey())), Since: since})
		if r.Continuous != honest || errors.Is(err, identity.ErrUnverified) == honest {
			t.Errorf("%s: %+v, %v", name, r, err)
		}
	}
}

func FuzzVerify(f *testing.F) {
	bundle, key := sample(f)
	f.Add(bundle)
	f.Fuzz(func(t *testing.T, text string) {
		if r, _ := identity.Verify(strings.NewReader(text), identity.Trust{Key: key, Since: firstHead}); r.Continuous {
			t.Fatal("a broken history verified")
		}
	})
}
