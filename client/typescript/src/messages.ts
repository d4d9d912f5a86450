// The protocol's messages, as replies hold them. broker.proto documents every field.

export type { Approval } from "./generated/spawnd/v1/Approval";
export type { Backend } from "./generated/spawnd/v1/Backend";
export type { Denied } from "./generated/spawnd/v1/Denied";
export type { DescribeResponse } from "./generated/spawnd/v1/DescribeResponse";
export type { Exited } from "./generated/spawnd/v1/Exited";
export type { GuardResponse } from "./generated/spawnd/v1/GuardResponse";
export type { HomesResponse } from "./generated/spawnd/v1/HomesResponse";
export type { ListResponse } from "./generated/spawnd/v1/ListResponse";
export type { LoginsResponse } from "./generated/spawnd/v1/LoginsResponse";
export type { Notice } from "./generated/spawnd/v1/Notice";
export type { Profile } from "./generated/spawnd/v1/Profile";
export type { ReloadResponse } from "./generated/spawnd/v1/ReloadResponse";
export type { SandboxInfo } from "./generated/spawnd/v1/SandboxInfo";
export type { ShareResponse } from "./generated/spawnd/v1/ShareResponse";
export type { SpawnInfo } from "./generated/spawnd/v1/SpawnInfo";
export type { Started } from "./generated/spawnd/v1/Started";
export type { Usage } from "./generated/spawnd/v1/Usage";
export type { WatchEvent } from "./generated/spawnd/v1/WatchEvent";
