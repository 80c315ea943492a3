package egress

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/spend"
	"agent-supervisor/policy"
)

// modelHosts are patterns for the well-known APIs of models.
var modelHosts = strings.Fields(`api.anthropic.com  api.openai.com *.api.openai.com chatgpt.com *.chatgpt.com  *.githubcopilot.com
	generativelanguage.googleapis.com cloudcode-pa.googleapis.com aiplatform.googleapis.com *-aiplatform.googleapis.com
	bedrock-runtime.*.amazonaws.com  *.openai.azure.com *.services.ai.azure.com  openrouter.ai api.deepseek.com api.x.ai api.mistral.ai api.groq.com`)

var (
	// freeCalls are the POSTs to a model's API that ask nothing of the model. Any other counts.
	freeCalls = posts(`count_tokens input_tokens *:countTokens tokenize  responses/*/cancel batches/*/cancel
		api/oauth/** wham/usage/**  *:loadCodeAssist *:onboardUser *:retrieveUserQuota *:listExperiments *:fetchAdminControls  auto models/session models/session/intent
		*:recordCodeAssistMetrics telemetry event_logging/** analytics-events/* claude_code/metrics  moderations files`)
	// modelCalls show that another API is a model's, whatever the body says.
	modelCalls = posts(`chat/completions v1/responses *:generateContent *:streamGenerateContent *:embedContent *:batchEmbedContents *:rawPredict *:streamRawPredict
		models/*:predict model/*/invoke* model/*/converse* audio/transcriptions images/edits`)
	// laterCalls start work whose tokens are in no reply that the gateway sees.
	laterCalls = posts(`batches *:batchGenerateContent *:asyncBatchEmbedContent batchPredictionJobs *:predictLongRunning videos
		fine_tuning/jobs tunedModels tuningJobs threads/**/runs threads/**/submit_tool_outputs evals/*/runs v1/sessions/** realtime/** auth_tokens`)
)

// posts takes the ends of paths, since a base URL may begin with anything.
func posts(ends string) (calls []policy.Call) {
	for end := range strings.FieldsSeq(ends) {
		calls = append(calls, policy.Call{Method: http.MethodPost, Path: "/**/" + end})
	}
	return calls
}

// mayBe says whether any server could read the request as one of the calls, where Is asks that all do.
func (r *Request) mayBe(calls []policy.Call) bool {
	return slices.ContainsFunc(readings, func(read reading) bool {
		names := read(r.URL.EscapedPath())
		return slices.ContainsFunc(calls, func(call policy.Call) bool { return matchNames(strings.Split(call.Path, "/"), names) })
	})
}

func (r *Request) isFree() bool {
	reads := r.Body == "" && !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch}, r.Method)
	return reads && r.override() == "" || r.Is(freeCalls...)
}

// hasModels says whether t is a well-known API of models, or a route's upstream.
func (g *Gateway) hasModels(t target) bool {
	known := func(pattern string) bool {
		matched, _ := path.Match(pattern, t.name) // The patterns are sound.
		return matched
	}
	upstream := func(r *route) bool {
		return r.target.port == t.port && (r.target.name == t.name || mayBeTheUnit(r.target.name) && mayBeTheUnit(t.name))
	}
	return slices.ContainsFunc(modelHosts, known) || slices.ContainsFunc(g.routes, upstream)
}

const noTunnel = "tokens cannot be counted in a tunnel; reach this host through a model route or a credential"

// admitTunnel refuses a way to a model on which nothing could be counted, if there is a limit.
func (g *Gateway) admitTunnel(t, shown target) error {
	if g.options.Meter.Limited() && g.hasModels(t) {
		return g.deny(shown.String(), audit.RuleTokens, noTunnel)
	}
	return nil
}

// CheckTunnels refuses a host that the limit on tokens would keep closed, though it were allowed.
func (g *Gateway) CheckTunnels(hosts ...policy.Host) error {
	for _, host := range hosts {
		t := target{host.Name, cmp.Or(host.Port, 443)}
		if g.options.Meter.Limited() && g.hasModels(t) && !g.serves(t) {
			return fmt.Errorf("%s stays closed under limits.tokens, since %s", host, noTunnel)
		}
	}
	return nil
}

// meter admits a request that costs tokens. It is to be sent with ctx, and done puts its cost on the meter.
func (x *exchange) meter(unit context.Context) (ctx context.Context, done func(), err error) {
	if x.call, err = x.admitCall(unit); x.call == nil {
		return unit, func() {}, err
	}
	ctx, cancel := x.gateway.linger(unit)
	return ctx, func() {
		cancel()
		x.call.End(x.gateway.options.Redactor().String)
	}, nil
}

// counted is roundTrip under the eyes of the meter.
func (x *exchange) counted(out *http.Request) (*http.Response, error) {
	if x.call == nil {
		return x.roundTrip(out)
	}
	return x.call.Send(out, x.roundTrip)
}

// admitCall returns nil for a request that costs no tokens.
func (x *exchange) admitCall(ctx context.Context) (*spend.Call, error) {
	r, meter := &x.request, x.gateway.options.Meter
	if r.isFree() {
		return nil, nil
	}
	asked := spend.ReadRequest(r.URL.Path, r.Header.Get("Content-Type"), r.Body)
	known := x.gateway.hasModels(x.target)
	toModel := x.service.Model || asked.Prompts && (known || asked.Model != "") || r.mayBe(modelCalls)
	later := (toModel || known) && (asked.Background || r.mayBe(laterCalls))
	switch {
	case later && meter.Limited():
		return nil, refuse(http.StatusBadRequest, "a batch or a background job cannot be counted toward limits.tokens; ask for the reply directly")
	case !later && !toModel:
		return nil, nil
	}
	return meter.Admit(ctx, asked)
}

// refuseAtLimit answers with a status that the agent does not retry. Codex retries a 402, and on a 400
// Claude Code tries again with fewer features. The body has what the errors of Anthropic, OpenAI and Google each have.
func (x *exchange) refuseAtLimit(w http.ResponseWriter) {
	x.gateway.record(audit.LimitReached, audit.Event{Severity: audit.Warning, Host: x.target.String(), Rule: audit.RuleTokens})
	status, kind := http.StatusBadRequest, "invalid_request_error"
	if x.request.Header.Get("Anthropic-Version") != "" {
		status, kind = http.StatusPaymentRequired, "billing_error"
	}
	type detail struct {
		Type    string `json:"type"`
		Status  string `json:"status"`
		Message string `json:"message"`
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Should-Retry", "false")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct {
		Type  string `json:"type"`
		Error detail `json:"error"`
	}{"error", detail{kind, "FAILED_PRECONDITION", "supervisor: " + spend.ErrLimit.Error()}})
}

// afterHangUp is how long a reply is read on for its figures. They follow the model's last
// word at once. To wait for more would have the model write, at a price, what nobody reads.
const afterHangUp = time.Second

// linger returns a context that ends that long after the unit has hung up, or at once if its host is revoked.
func (g *Gateway) linger(unit context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(g.work.ctx)
	stop := context.AfterFunc(unit, func() {
		cause := context.Cause(unit)
		if errors.Is(cause, loopback.ErrCut) {
			cancel(cause)
			return
		}
		time.AfterFunc(afterHangUp, func() { cancel(cause) })
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
