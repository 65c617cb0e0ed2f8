//! A login under way: from the address that a person opens to the tokens on disk.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use leastwise_core::text::{quote, shorten};
use leastwise_store::ids;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::challenge::{self, Challenge};
use super::client::{Client, refusal};
use super::discovery::{self, Provider};
use super::saved::{OFFLINE, Saved, Summary, Tokens, VERSION};
use super::web::Web;
use super::{Login, Target};

pub struct Attempt {
    /// For the browser. It is an HTTP address, in printable ASCII.
    pub address: Url,
    login: Arc<Login>,
    target: Target,
    web: Web,
    redirect_uri: Url,
    state: String,
    verifier: String,
    /// The issuer has promised to name itself in its response, by RFC 9207.
    names_issuer: bool,
    /// All but the tokens.
    draft: Saved,
}

impl Attempt {
    pub async fn begin(
        login: Arc<Login>,
        target: Target,
        redirect_uri: Url,
    ) -> Result<Self, String> {
        let (web, redactor) = (Web::around(&target.url).await, &login.redactor);
        // A secret that is missing should show before the person has gone to any trouble.
        target.client_secret(redactor).await?;
        let (challenge, wanted) =
            (discovery::probe(&web, &target, redactor).await?, login.wanted(&target));
        let provider =
            Provider::find(&web, &target.url, challenge.as_ref().or(wanted.as_ref())).await?;
        let earlier = login.saved();
        check_issuer(earlier.as_deref(), &target, &provider, &login.server)?;
        let required = async |name| {
            let missing = || {
                format!(
                    "the metadata of the authorization server {} has no `{name}`",
                    quote(&provider.issuer)
                )
            };
            provider.endpoint(&web, name).await?.ok_or_else(missing)
        };
        let mut address = required("authorization_endpoint").await?;
        let token_endpoint = required("token_endpoint").await?;
        let revocation_endpoint = provider.endpoint(&web, "revocation_endpoint").await?;

        let earlier = earlier.filter(|it| it.url == target.url && it.issuer == provider.issuer);
        let scopes = scopes(&target, &provider, [challenge, wanted], earlier.as_deref());
        let asking = (&redirect_uri, scopes.as_slice());
        let client = Client::obtain(&web, &provider, &target, asking, redactor).await?;

        let random = || URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let (state, verifier) = (random(), random());
        address.set_fragment(None);
        address
            .query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &client.id)
            .append_pair("redirect_uri", redirect_uri.as_str())
            .append_pair("state", &state)
            .append_pair("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier)))
            .append_pair("code_challenge_method", "S256")
            .append_pair("resource", &provider.resource)
            .extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))))
            // OpenID Connect ignores that scope otherwise.
            .extend_pairs(scopes.iter().any(|it| it == OFFLINE).then_some(("prompt", "consent")));
        let names_issuer = provider.has("authorization_response_iss_parameter_supported");
        let draft = Saved {
            version: VERSION,
            id: ids::fresh("login"),
            url: target.url.clone(),
            zone: web.zone,
            issuer: provider.issuer,
            resource: provider.resource,
            token_endpoint,
            revocation_endpoint,
            client,
            scopes,
            tokens: Tokens::default(),
        };
        Ok(Self { address, login, target, web, redirect_uri, state, verifier, names_issuer, draft })
    }

    pub fn issuer(&self) -> &str {
        &self.draft.issuer
    }

    pub fn scopes(&self) -> &[String] {
        &self.draft.scopes
    }

    /// Whether this query is the response to this attempt. Anyone here can send one.
    pub fn is_answered_by(&self, query: &str) -> bool {
        let digest = |text: &String| Sha256::digest(text);
        fields(query).is_some_and(|it| it.get("state").map(digest) == Some(digest(&self.state)))
    }

    /// Trades the code in the response for tokens, and saves them.
    pub async fn finish(self, query: &str) -> Result<Summary, String> {
        let (code, redactor) = (self.code(query)?, &self.login.redactor);
        for secret in [&code, &self.verifier].into_iter().chain(self.draft.secrets()) {
            redactor.learn(secret).map_err(|error| error.to_string())?;
        }
        let Saved { client, resource, token_endpoint, .. } = &self.draft;
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("code_verifier", &self.verifier),
            ("redirect_uri", self.redirect_uri.as_str()),
            ("resource", resource),
        ];
        let caller = client.caller(&self.web, Some(&self.target), redactor).await?;
        let answer = caller.post(token_endpoint, &fields).await?;
        let tokens = Tokens::default().after(&answer);
        let tokens = tokens.ok_or_else(|| refusal(&answer, token_endpoint, redactor))?;
        let saved = Saved { tokens, ..self.draft };
        // Two logins of one client may share a grant, and to revoke the old would end the new.
        let is_apart = |old: &Arc<Saved>| old.client.id != saved.client.id;
        if let Some(old) = self.login.replace(&saved).await?.filter(is_apart) {
            drop(self.login.revoke(&old, Some(&self.target)).await);
        }
        saved
            .summary()
            .ok_or_else(|| "the authorization server gave a token that has already expired".into())
    }

    fn code(&self, query: &str) -> Result<String, String> {
        let mut fields = fields(query)
            .filter(|_| self.is_answered_by(query))
            .ok_or("the response is not for this login")?;
        // Before all else, since even an error of another issuer's must not be shown.
        match fields.get("iss") {
            Some(issuer) if *issuer == self.draft.issuer => {}
            None if !self.names_issuer => {}
            _ => return Err(format!("the response is not from {}", quote(&self.draft.issuer))),
        }
        if let Some(error) = fields.get("error") {
            let more = fields.get("error_description").map(|it| format!(": {}", shorten(it, 200)));
            return Err(format!(
                "the login was refused with {}{}",
                quote(error),
                more.unwrap_or_default()
            ));
        }
        fields.remove("code").ok_or_else(|| "the response has no authorization code".into())
    }
}

/// A client that was registered with one issuer, and its secret, are not for another.
fn check_issuer(
    earlier: Option<&Saved>,
    target: &Target,
    provider: &Provider,
    server: &str,
) -> Result<(), String> {
    let is_bound_elsewhere = |earlier: &&Saved| {
        earlier.client.is_preregistered
            && target.settings.client_id.as_ref() == Some(&earlier.client.id)
            && earlier.issuer != provider.issuer
    };
    earlier.filter(is_bound_elsewhere).map_or(Ok(()), |earlier| {
        Err(format!(
            "its `oauth.client_id` belongs to the authorization server {}, and the server now \
             names {}; if that is right, run `leastwise logout {server}` first",
            quote(&earlier.issuer),
            quote(&provider.issuer)
        ))
    })
}

/// The policy's. Or else what the server asks for, with all that it has asked for before.
fn scopes(
    target: &Target,
    provider: &Provider,
    [challenge, wanted]: [Option<Challenge>; 2],
    earlier: Option<&Saved>,
) -> Vec<String> {
    let mut scopes = target.settings.scopes.clone().unwrap_or_else(|| {
        let asked = challenge.map(|it| it.scopes).filter(|scopes| !scopes.is_empty());
        let before = earlier.into_iter().flat_map(|it| &it.scopes);
        let since = wanted.iter().flat_map(|it| &it.scopes);
        challenge::scopes(before.chain(asked.as_ref().unwrap_or(&provider.scopes)).chain(since))
    });
    // Alone, it would take the place of the default scopes.
    if !scopes.is_empty()
        && provider.lists("scopes_supported", OFFLINE)
        && !scopes.iter().any(|scope| scope == OFFLINE)
    {
        scopes.push(OFFLINE.into());
    }
    scopes
}

/// None if a name comes twice.
fn fields(query: &str) -> Option<HashMap<String, String>> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    let fields = HashMap::from_iter(pairs.into_owned());
    (fields.len() == pairs.count()).then_some(fields)
}
