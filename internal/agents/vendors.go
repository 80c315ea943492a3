package agents

// The services that several agents share. No list has a call that manages an account, makes a key or stores a file.

const anthropicCalls = `POST /v1/messages  POST /v1/messages/count_tokens  POST /v1/messages/evaluate_safeguards  GET /v1/models/**`

func anthropicAPI(logins ...Login) Service {
	return Service{
		Route: "anthropic", Hosts: []string{"api.anthropic.com"}, Model: true, Calls: anthropicCalls,
		Variables: []Variable{{Name: "ANTHROPIC_API_KEY"}}, Logins: logins,
	}
}

func openAIAPI(route string, key Variable, logins ...Login) Service {
	return Service{
		Route: route, Hosts: []string{"api.openai.com"}, Model: true, Variables: []Variable{key}, Logins: logins,
		Calls: `POST /v1/responses  POST /v1/responses/compact  POST /v1/responses/input_tokens  POST /v1/chat/completions
		POST /v1/embeddings  POST /v1/images/*  POST /v1/audio/transcriptions  POST /v1/alpha/search  GET /v1/models/**`,
	}
}

func openAISignIn(login Login) Service {
	return Service{
		Entry: "auth.openai.com", Hosts: []string{"auth.openai.com"}, Logins: []Login{login},
		Calls: `POST /api/accounts/deviceauth/usercode  POST /api/accounts/deviceauth/token`,
		Token: "/oauth/token", Revoke: "/oauth/revoke",
	}
}

// chatGPTCalls leave out the user's conversations, cloud tasks and connected apps, which the same token opens.
const chatGPTCalls = `POST /backend-api/codex/responses  POST /backend-api/codex/responses/compact  GET /backend-api/codex/models
	POST /backend-api/codex/images/*  POST /backend-api/codex/alpha/search `

// copilotCalls leave out its MCP server and its cloud agent, which act on the user's repositories.
const copilotCalls = `POST /chat/completions  POST /responses  POST /v1/messages  POST /v1/messages/count_tokens  POST /embeddings
	GET /models/**  POST /auto  POST /models/session  POST /models/session/intent `

// gitHubSignIn is there only for signing in, since git on the allow list must reach that host as it is.
func gitHubSignIn(login Login) Service {
	return Service{
		Argument: "login", Hosts: []string{"github.com"}, Logins: []Login{login},
		Calls: `POST /login/device/code`, Token: "/login/oauth/access_token",
	}
}
