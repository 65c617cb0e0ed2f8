//! Logging in and out, and the proof that a request comes from an operator's own page.

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::header::{COOKIE, HOST, ORIGIN, REFERER, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode, request::Parts};
use axum::response::{IntoResponse, Redirect, Response};
use leastwise_core::Time;
use leastwise_core::json::digest;
use leastwise_core::record::Remember;
use leastwise_core::refusal::Refusal;
use leastwise_engine::approvals::{Approver, Users};
use leastwise_engine::base::{channel, state};
use leastwise_engine::console::{Console, SESSION_LIFE, Session, login_code};
use maud::{Markup, html};
use serde::Deserialize;
use url::Url;

use super::page;
use super::page::Failure;
use super::request::{Ids, Query};

const COOKIE_PREFIX: &str = "leastwise_console_";
const MAX_COOKIES: usize = 64;
const MAX_FORM_BYTES: usize = 4096;

/// Someone who is logged in, and whether the process that serves them observes. As an extractor,
/// it refuses an approver who is limited to some users, and so does [`PostedForm`].
pub struct Operator(Session, bool);

/// A form that an operator sent from one of the console's pages.
pub struct PostedForm {
    pub operator: Operator,
    pub approve: Option<bool>,
    pub remember: Option<Remember>,
    pub ids: Ids,
    /// The page that it was on.
    pub from: Option<Url>,
}

/// Lets in a limited approver too. Its handler must keep to [`Operator::users`].
pub struct AnyApprover<T>(pub T);

pub async fn login_link(
    state: &state::State,
    origin: String,
    approver: Option<String>,
) -> Result<String, Refusal> {
    let code = login_code(state, origin.clone(), approver).await?;
    Ok(format!("{origin}/console/login?code={code}"))
}

#[derive(Deserialize)]
pub struct Login {
    #[serde(default)]
    code: String,
}

pub async fn log_in(
    State(console): State<Console>,
    Query(login): Query<Login>,
) -> Result<Response, Failure> {
    let spent = || Failure::logged_out("This link was used already, or has expired.");
    let (origin, secret) = console.log_in(&login.code).await?.ok_or_else(spent)?;
    let cookie = cookie(&origin, &secret, SESSION_LIFE);
    // After a click on another site, a redirect would go without the strict cookie. A refresh
    // has it.
    let onward = html! { meta http-equiv="refresh" content="0; url=/console"; };
    let page =
        page::bare("Logged in", onward, html! { p { a href="/console" { "Go to the console" } } });
    Ok(([(SET_COOKIE, cookie)], page).into_response())
}

pub async fn log_out(
    State(console): State<Console>,
    AnyApprover(PostedForm { operator, .. }): AnyApprover<PostedForm>,
) -> Result<Response, Failure> {
    console.log_out(&operator.0.secret).await?;
    let page = page::bare("Logged out", html! {}, page::how_to_log_in());
    Ok(([(SET_COOKIE, cookie(&operator.0.origin, "", 0))], page).into_response())
}

/// Cookies know no ports, so the name keeps two runtimes on one host from logging each other out.
fn cookie(origin: &str, secret: &str, life: Time) -> String {
    let name: String = digest(origin).chars().take(8).collect();
    let secure = if origin.starts_with("https:") { "; Secure" } else { "" };
    format!(
        "{COOKIE_PREFIX}{name}={secret}; Path=/console; Max-Age={}; HttpOnly; \
         SameSite=Strict{secure}",
        life / 1000
    )
}

impl PostedForm {
    /// The same form, for the one id that its path names.
    pub fn about(self, id: String) -> Self {
        Self { ids: Ids(vec![id]), ..self }
    }

    /// The page that it was on, with its filters, or else this one.
    pub fn page(&self, otherwise: &str) -> String {
        match &self.from {
            Some(url) => format!("{}?{}", url.path(), url.query().unwrap_or_default())
                .trim_end_matches('?')
                .into(),
            None => otherwise.into(),
        }
    }
}

impl Operator {
    /// Whom the record names for what they do.
    pub fn approver(&self) -> &Approver {
        &self.0.approver
    }

    pub fn users(&self) -> &Users {
        &self.0.approver.users
    }

    pub fn is_limited(&self) -> bool {
        matches!(self.users(), Users::Only(_))
    }

    pub fn name(&self) -> Option<&str> {
        Some(self.0.approver.name.as_str()).filter(|name| *name != channel::CONSOLE)
    }

    pub fn open_alerts(&self) -> usize {
        self.0.open_alerts
    }

    /// The address that its browser uses.
    pub fn origin(&self) -> &str {
        &self.0.origin
    }

    pub fn is_observing(&self) -> bool {
        self.1
    }

    pub fn waiting(&self) -> usize {
        self.0.waiting
    }

    /// A form of buttons that [`PostedForm`] accepts.
    pub fn form(&self, action: &str, buttons: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="csrf" value=(self.csrf());
                (buttons)
            }
        }
    }

    /// It follows from the session's secret, and not from anything in the store.
    fn csrf(&self) -> String {
        digest(format!("csrf {}", self.0.secret))
    }

    /// The host that was asked counts too, as another process on the same store has its own.
    fn is_own_origin(&self, headers: &HeaderMap) -> bool {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let scheme = self.0.origin.split(':').next().unwrap_or_default();
        let asked = text(HOST).map(|host| format!("{scheme}://{host}"));
        text(ORIGIN)
            .is_some_and(|origin| origin == self.0.origin || Some(origin) == asked.as_deref())
    }
}

fn beyond_limits() -> Failure {
    let why = "You answer for some users only, so you can open only Approvals and Answers.";
    Failure::new(StatusCode::FORBIDDEN, why)
}

impl FromRequestParts<Console> for Operator {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Response> {
        match AnyApprover::<Self>::from_request_parts(parts, console).await {
            Ok(AnyApprover(operator)) if !operator.is_limited() => Ok(operator),
            Ok(_) if parts.uri.path() == "/console" => {
                Err(Redirect::to("/console/approvals").into_response())
            }
            Ok(_) => Err(beyond_limits().into_response()),
            Err(failure) => Err(failure.into_response()),
        }
    }
}

impl FromRequest<Console> for PostedForm {
    type Rejection = Failure;

    async fn from_request(request: Request, console: &Console) -> Result<Self, Failure> {
        let AnyApprover(form) = AnyApprover::<Self>::from_request(request, console).await?;
        if form.operator.is_limited() { Err(beyond_limits()) } else { Ok(form) }
    }
}

impl FromRequestParts<Console> for AnyApprover<Operator> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Failure> {
        let secrets: Vec<String> = (parts.headers.get_all(COOKIE).iter())
            .flat_map(|header| header.as_bytes().split(|byte| *byte == b';'))
            .filter_map(|pair| {
                str::from_utf8(pair).ok()?.trim().strip_prefix(COOKIE_PREFIX)?.split_once('=')
            })
            .map(|(_, secret)| secret.into())
            .take(MAX_COOKIES)
            .collect();
        let session = console.session(secrets).await?;
        let operator = session.map(|it| Self(Operator(it, console.state().is_observing())));
        operator.ok_or_else(|| Failure::logged_out("You are not logged in."))
    }
}

impl FromRequest<Console> for AnyApprover<PostedForm> {
    type Rejection = Failure;

    async fn from_request(request: Request, console: &Console) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Form {
            #[serde(default)]
            csrf: String,
            approve: Option<bool>,
            remember: Option<Remember>,
            #[serde(default)]
            ids: Ids,
        }

        let (mut parts, body) = request.into_parts();
        let AnyApprover(operator) =
            AnyApprover::<Operator>::from_request_parts(&mut parts, console).await?;
        let body = axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(Refusal::malformed)?;
        let form: Form = serde_urlencoded::from_bytes(&body).map_err(Refusal::malformed)?;
        // Digests are compared, so the time that it takes says nothing of the token.
        if !operator.is_own_origin(&parts.headers) || digest(&form.csrf) != digest(operator.csrf())
        {
            let why = "This form is not from a page of this session, so nothing was done. Reload \
                the page and try again.";
            return Err(Failure::new(StatusCode::FORBIDDEN, why));
        }
        let from = parts.headers.get(REFERER).and_then(|it| Url::parse(it.to_str().ok()?).ok());
        let from = from.filter(|url| url.path().starts_with("/console"));
        let Form { approve, remember, ids, .. } = form;
        Ok(Self(PostedForm { operator, approve, remember, ids, from }))
    }
}
