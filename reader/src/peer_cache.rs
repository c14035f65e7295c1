//! The nodes that read from each other's caches.

use std::fmt;

use crate::Result;
use crate::error::invalid;

const SHORTEST_TOKEN: usize = 16;
const MOST_HOSTS: usize = 1 << 16;

/// Makes the nodes of a job serve their caches to each other, over HTTP that is not encrypted.
#[derive(Clone)]
#[non_exhaustive]
pub struct PeerCache {
    /// `HOST:PORT` for each node, in the order of their ranks.
    pub hosts: Vec<String>,
    /// Which of them this process is on. It listens at that address.
    pub node: usize,
    /// The addresses of caches that are not of this job, such as those of `mds serve`. They are only
    /// asked for what they hold.
    pub servers: Vec<String>,
    pub(crate) token: String,
}

impl PeerCache {
    /// The variable that has the token, for the `mds` command and for [`Self::from_slurm`].
    pub const TOKEN_VARIABLE: &str = "MDS_PEER_TOKEN";

    /// `token` is a secret that all nodes have, of at least 16 printable ASCII characters.
    pub fn new(hosts: Vec<String>, node: usize, token: &str) -> Self {
        Self { hosts, node, servers: Vec::new(), token: token.trim().into() }
    }

    /// The token in [`Self::TOKEN_VARIABLE`].
    pub fn token_from_environment() -> Result<String> {
        let name = Self::TOKEN_VARIABLE;
        std::env::var(name).map_err(|_| {
            invalid!("peers need a token: set {name} to the same secret on every node")
        })
    }

    /// The nodes of this SLURM step or job, which each listen at `port`.
    pub fn from_slurm(port: u16, token: &str) -> Result<Self> {
        let variable = |name| {
            std::env::var(name).map_err(|_| invalid!("{name} is not set, so this is no SLURM job"))
        };
        let list = variable("SLURM_STEP_NODELIST").or_else(|_| variable("SLURM_JOB_NODELIST"))?;
        let names = expand_node_list(&list)
            .ok_or_else(|| invalid!("SLURM's node list can't be read: {list:?}"))?;
        let node = variable("SLURM_NODEID")?;
        let node =
            node.parse().map_err(|_| invalid!("SLURM_NODEID must be a number, but is {node:?}"))?;
        Ok(Self::new(names.iter().map(|name| format!("{name}:{port}")).collect(), node, token))
    }

    /// The nodes' addresses, and then the servers'.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = &String> {
        self.hosts.iter().chain(&self.servers)
    }

    /// Some systems resolve a machine's own name to loopback, where no other node could reach it.
    #[cfg(feature = "cloud")]
    pub(crate) fn check_reachable(&self) -> Result<()> {
        let is_loopback = |address: &String| {
            let mut found = std::net::ToSocketAddrs::to_socket_addrs(address).ok()?;
            Some(found.all(|address| address.ip().is_loopback()))
        };
        let own = &self.hosts[self.node];
        let next = &self.hosts[(self.node + 1) % self.hosts.len()];
        if is_loopback(own) == Some(true) && is_loopback(next) == Some(false) {
            return Err(invalid!(
                "{own} is a loopback address here, which {next} can't reach: name this node by its address in the cluster"
            ));
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        if cfg!(not(feature = "cloud")) {
            return Err(invalid!(
                "this build has no networking, and so no peers: turn on the feature `cloud`"
            ));
        }
        if self.token.len() < SHORTEST_TOKEN
            || !self.token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(invalid!(
                "the peers' token must have at least {SHORTEST_TOKEN} ASCII characters, and no spaces"
            ));
        }
        if self.node >= self.hosts.len() || self.addresses().count() > MOST_HOSTS {
            return Err(invalid!(
                "there is no node {} among {} hosts, of which there may be {MOST_HOSTS}",
                self.node,
                self.hosts.len()
            ));
        }
        let is_host = |host: &str| {
            !host.is_empty()
                && host
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte))
        };
        let is_address = |address: &String| {
            address.rsplit_once(':').is_some_and(|(host, port)| {
                is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0)
            })
        };
        // The address isn't repeated, since a token may have been put in its place.
        match self.addresses().position(|address| !is_address(address)) {
            Some(number) => Err(invalid!("peer {number} must be written like HOST:PORT")),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for PeerCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerCache")
            .field("hosts", &self.hosts)
            .field("node", &self.node)
            .field("servers", &self.servers)
            .finish_non_exhaustive()
    }
}

/// The names in a list like `gpu[01-03,7],rack[1-2]n[0-1]`.
fn expand_node_list(mut list: &str) -> Option<Vec<String>> {
    let mut done = Vec::new();
    let mut names = vec![String::new()];
    loop {
        let (plain, rest) = list.split_at(list.find(['[', ',']).unwrap_or(list.len()));
        names.iter_mut().for_each(|name| name.push_str(plain));
        if let Some(rest) = rest.strip_prefix('[') {
            let (inside, after) = rest.split_once(']')?;
            let numbers = expand_numbers(inside)
                .filter(|numbers| numbers.len() * names.len() <= MOST_HOSTS)?;
            names = names
                .iter()
                .flat_map(|name| numbers.iter().map(move |number| format!("{name}{number}")))
                .collect();
            list = after;
            continue;
        }
        done.extend(std::mem::replace(&mut names, vec![String::new()]));
        match rest.strip_prefix(',') {
            _ if done.len() > MOST_HOSTS => return None,
            Some(after) => list = after,
            None => return Some(done),
        }
    }
}

/// The numbers in `01-03,7`, each as wide as the first of its range.
fn expand_numbers(list: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len().min(20);
        let range = first.parse::<u32>().ok()?..=last.parse().ok()?;
        if range.is_empty() || (range.end() - range.start()) as usize + numbers.len() >= MOST_HOSTS
        {
            return None;
        }
        numbers.extend(range.map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_node_lists_are_spelled_out() {
        let names = expand_node_list("gpu[08-10,7],login,r[1-2]n[0-1].ib").unwrap();
        assert_eq!(names.join(" "), "gpu08 gpu09 gpu10 gpu7 login r1n0.ib r1n1.ib r2n0.ib r2n1.ib");
        for list in ["a[1", "a[2-1]", "a[x]", "a[0-4000000000]", "a[0-999]b[0-999]"] {
            assert_eq!(expand_node_list(list), None, "{list}");
        }
    }

    #[test]
    fn the_token_is_never_shown() {
        let secret = "0123456789abcdef";
        let swapped = PeerCache::new(vec![secret.into()], 0, secret).check().unwrap_err();
        let peers = PeerCache::new(vec!["a:1".into()], 0, secret);
        assert!(!format!("{swapped} {peers:?}").contains(secret));
    }
}
