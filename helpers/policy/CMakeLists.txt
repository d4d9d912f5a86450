# spawnd-policy, which parses the policy for the broker.
add_executable(spawnd-policy main.cc)
target_link_libraries(spawnd-policy PRIVATE spawnd_policy_parser spawnd_confine)
