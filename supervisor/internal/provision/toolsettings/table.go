package toolsettings

// tool says where one keeps its settings, and which of them a unit may have.
type tool struct {
	// sources are read from the weakest to the strongest, and make one file.
	sources []source
	// file is where the unit has them, below its home.
	file   string
	format format
	// home is the variable with which an image may have moved that file's directory.
	home string
	// variables are names, or starts of names with a "*". The rest of such a name is a key.
	variables string
	// expands says that the tool replaces ${NAME} in its values.
	expands bool
	rules   rules
	// replaced are rules that come first where a credential writes the file too.
	replaced rules
}

// source is a file, or with a name a directory. A variable of the caller's may move it.
type source struct{ variable, usual, name string }

// common come before each tool's own rules. A unit has its own proxy, and no client certificate or keyring.
const common rules = `-*proxyhost -*proxyport -*proxyuser -*proxyhosts -*httpproxy* -*httpsproxy* -*noproxy -proxy -*.proxy
	-*clientcert* -*certfile -*keyfile* -*keyring* -*credentialprovider* -*alwaysauth -*tokenhelper`

// npmRules name the settings of npm, pnpm and Yarn 1 that are more than a switch. People keep other things in the same file.
const npmRules rules = `-//* -cert -email -*useragent -npmversion -yes -global -call -package -lastupdatecheck -*nodegyp -*prefix:*
	-prefix -globalprefix -localprefix -cache -*config -initmodule -editor -browser -viewer -shell -*dir -*folder =ca +cafile
	+*registry +ignore* +*script* +allow* +*builtdependencies* +*releaseage* +before +trustpolicy* +audit* +save* +omit +include
	+install* +init* +tag* +access +scope +loglevel +color +fetch* +max* +*concurrency +*timeout +lockfile* +node* +*hoist* +*linker
	+resolutionmode +packageimportmethod +verifydeps* +usenodeversion +*workspacepackages +replaceregistryhost +python +os +cpu +libc
	+message +preid +depth +version* +authtype +reporter +jobs +target +arch +runtime`

var tools = []tool{
	{
		sources: []source{{"NPM_CONFIG_GLOBALCONFIG", "/etc/npmrc", ""}, {"NPM_CONFIG_USERCONFIG", "~/.npmrc", ""}},
		file:    ".npmrc", format: npmrc, variables: "npm_config_* NPM_CONFIG_*", expands: true, rules: npmRules,
	},
	{
		sources: []source{{"", "$XDG_CONFIG_HOME/pnpm/rc", ""}, {"PNPM_CONFIG_HOME", "$XDG_CONFIG_HOME/pnpm", "auth.ini"}},
		file:    ".config/pnpm/rc", format: npmrc, variables: "pnpm_config_* PNPM_CONFIG_*", expands: true, rules: npmRules,
	},
	{
		sources: []source{{"PNPM_CONFIG_HOME", "$XDG_CONFIG_HOME/pnpm", "config.yaml"}},
		file:    ".config/pnpm/config.yaml", format: yamlFile, expands: true, rules: `-auth* -*.auth* +*`,
	},
	{sources: inHome(".yarnrc"), file: ".yarnrc", format: yarnrc, rules: `-username ?env.* ` + npmRules},
	{sources: inHome(".yarnrc.yml"), file: ".yarnrc.yml", format: yamlFile, variables: "YARN_*", expands: true, rules: `-*folder ?*opts +*`},
	{
		sources: []source{{"", "~/.bunfig.toml", ""}, {"", "$XDG_CONFIG_HOME/.bunfig.toml", ""}},
		file:    ".bunfig.toml", format: tomlFile, variables: "BUN_CONFIG_*", rules: `=install.ca ?define.* ?env.* +*`,
	},
	{variables: "COREPACK_*", rules: `+*`},
	{
		sources: []source{{"", "/etc/xdg/pip/pip.conf", ""}, {"", "/etc/pip.conf", ""}, {"", "~/.pip/pip.conf", ""}, {"PIP_CONFIG_FILE", "$XDG_CONFIG_HOME/pip/pip.conf", ""}},
		file:    ".config/pip/pip.conf", format: pythonINI, variables: "PIP_*", rules: `-configfile -*log +*`, replaced: `-*indexurl -*findlinks -*cert`,
	},
	{
		sources: []source{{"UV_CONFIG_FILE", "/etc/uv/uv.toml", ""}, {"UV_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml", ""}},
		file:    ".config/uv/uv.toml", format: tomlFile, variables: "UV_*",
		rules:    `-configfile -envfile -publish* -*linkmode -internal* -runrecursiondepth ?extrabuildvariables.* +*`,
		replaced: `-index -index.* -*indexurl -defaultindex`,
	},
	{
		sources: []source{{"POETRY_CONFIG_DIR", "$XDG_CONFIG_HOME/pypoetry", "config.toml"}},
		file:    ".config/pypoetry/config.toml", format: tomlFile, variables: "POETRY_*", rules: `-httpbasic* -pypitoken* -active +*`,
	},
	{
		sources: []source{{"PDM_CONFIG_FILE", "$XDG_CONFIG_HOME/pdm/config.toml", ""}},
		file:    ".config/pdm/config.toml", format: tomlFile, variables: "PDM_*", rules: `-configfile -repository.* -publish* +*`,
	},
	{
		sources: []source{{"", "$XDG_CONFIG_HOME/conda/.condarc", ""}, {"", "~/.conda/.condarc", ""}, {"", "~/.condarc", ""}, {"CONDARC", "", ""}},
		file:    ".condarc", format: yamlFile, expands: true, rules: `-proxyservers* -*dirs -clientssl* -channelsettings* +*`,
	},
	{
		sources: []source{{"CARGO_HOME", "~/.cargo", "config.toml"}, {"CARGO_HOME", "~/.cargo", "config"}},
		file:    ".cargo/config.toml", format: tomlFile, home: "CARGO_HOME", variables: "CARGO_* RUSTFLAGS RUSTDOCFLAGS RUSTC_WRAPPER RUSTUP_TOOLCHAIN",
		rules: `-credentialalias* -pkg* -manifest* -makeflags -include* +env.rust* ?env.* =patch.* +*`,
	},
	{
		sources: []source{{"GOENV", "$XDG_CONFIG_HOME/go/env", ""}},
		file:    ".config/go/env", format: assignments,
		variables: "GOFLAGS GOPROXY GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOINSECURE GOVCS GOTOOLCHAIN GOEXPERIMENT GOFIPS140 GO111MODULE GOWORK GOOS GOARCH GOAMD64 CGO_*",
		rules:     `-goauth -gocacheprog =gosumdb +*`,
	},
	{
		sources: inHome(".m2/settings.xml"), file: ".m2/settings.xml", format: markup, variables: "MAVEN_OPTS MAVEN_ARGS",
		rules: `-settings.servers* -settings.proxies* -settings.localrepository +*.properties.maven.* ?*.properties.* +*`,
	},
	{sources: inHome(".m2/toolchains.xml"), file: ".m2/toolchains.xml", format: markup, rules: `=*.jdkhome +*`},
	{
		sources: []source{{"GRADLE_USER_HOME", "~/.gradle", "gradle.properties"}},
		file:    ".gradle/gradle.properties", format: properties, home: "GRADLE_USER_HOME", variables: "GRADLE_OPTS",
		rules: `-signing.* -*user =org.gradle.java.* +org.gradle.project.*url ?org.gradle.project.* +org.gradle.* +kotlin.* +android.* +gradleopts +systemprop.file.* +systemprop.org.gradle.*`,
	},
	{
		sources: []source{{"BUNDLE_USER_CONFIG", "~/.bundle/config", ""}},
		file:    ".bundle/config", format: yamlFile, variables: "BUNDLE_*",
		// Any other key with a dot is the name of a host, with its login.
		rules: `+*mirror.* +*build.* +*local.* +*gem.* -*.* -*userconfig -*binpath +*without +*with +*only +*jobs +*retry +*timeout +*path +*gemfile
			+*trustpolicy +*cooldown +*version +*sslcacert +*sslverifymode +*bin`,
	},
	{
		sources: []source{{"", "/etc/gemrc", ""}, {"", "$XDG_CONFIG_HOME/gem/gemrc", ""}, {"", "~/.gemrc", ""}, {"GEMRC", "", ""}},
		file:    ".gemrc", format: yamlFile, rules: `-*gemhome -*gempath +gem +install +update +*sources +*threshold +*downloads +*sslcacert +*sslverifymode`,
	},
	{
		sources: []source{{"", "~/.config/NuGet/NuGet.Config", ""}, {"", "~/.nuget/NuGet/nuget.config", ""}, {"", "~/.nuget/NuGet/NuGet.Config", ""}},
		file:    ".nuget/NuGet/NuGet.Config", format: markup,
		rules: `-*.packagesourcecredentials* -*.apikeys* -*.clientcertificates* -*.config.*folder -*.config.*repositorypath =*.trustedsigners.*
			=*.packagesource* +*`,
	},
	{variables: "DOTNET_* NUGET_*", rules: `-root* -*home -packages -*path* +rollforward* +environment +clui* +gc* +cert* +xmldocmode`},
	{
		sources: []source{{"COMPOSER_HOME", "~/.composer", "config.json"}, {"COMPOSER_HOME", "$XDG_CONFIG_HOME/composer", "config.json"}},
		file:    ".composer/config.json", format: jsonFile, rules: `-config.*oauth* -config.*token* -config.httpbasic* -config.bearer* -*headers* -*.options* +*`,
	},
	{
		sources: []source{{"JJ_CONFIG", "~/.jjconfig.toml", ""}, {"JJ_CONFIG", "$XDG_CONFIG_HOME/jj/config.toml", ""}, {"JJ_CONFIG", "$XDG_CONFIG_HOME/jj/conf.d", "*.toml"}},
		file:    ".config/jj/config.toml", format: tomlFile, variables: "JJ_USER JJ_EMAIL", rules: jjRules,
	},
	{
		sources: []source{{"", "~/.hgrc", ""}, {"", "$XDG_CONFIG_HOME/hg/hgrc", ""}},
		file:    ".hgrc", format: pythonINI, variables: "HGUSER", rules: `-auth.* -smtp.* -ui.ssh =ui.username +hguser +ui.* +hooks.* +extensions.* +alias.* +diff.* +phases.*`,
	},
	{
		sources: []source{{"MISE_GLOBAL_CONFIG_FILE", "$XDG_CONFIG_HOME/mise/config.toml", ""}},
		file:    ".config/mise/config.toml", format: tomlFile, rules: `-env.* -tasks.* +tools.* +settings.* +*alias.*`,
	},
	// These are programs, or have no keys, so a login can stand anywhere in them.
	{sources: []source{{"GRADLE_USER_HOME", "~/.gradle", "init.gradle*"}, {"GRADLE_USER_HOME", "~/.gradle", "init.d/*"}}, file: ".gradle"},
	{sources: inHome(".mavenrc"), file: ".mavenrc"},
	{sources: inHome(".bazelrc"), file: ".bazelrc"},
	{sources: inHome(".sbt/repositories"), file: ".sbt/repositories"},
	{sources: inHome(".Rprofile"), file: ".Rprofile"},
}

func inHome(name string) []source { return []source{{"", "~/" + name, ""}} }
