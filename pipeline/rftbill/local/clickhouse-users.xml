<!--
  ClickHouse's users, one for each role, the same for `rftbill up` and Docker Compose.
  Each password comes from the server's environment. Set them all: ClickHouse reads a missing one as empty.
-->
<clickhouse>
    <profiles>
        <default/>
        <reader>
            <readonly>1</readonly>
            <constraints>
                <!-- Grafana's plugin sets it on every query. -->
                <max_execution_time><changeable_in_readonly/></max_execution_time>
            </constraints>
        </reader>
    </profiles>
    <quotas>
        <default/>
    </quotas>
    <users>
        <!-- The local server opens its ports as this user, which therefore cannot have a password. -->
        <default>
            <password/>
            <networks><ip>127.0.0.1</ip></networks>
            <profile>default</profile>
            <grants>
                <query>GRANT SYSTEM LISTEN ON *.*</query>
            </grants>
        </default>
        <rftbill_setup>
            <password from_env="CLICKHOUSE_SETUP_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>default</profile>
            <grants>
                <query>GRANT ALL ON billing*.*</query>
                <query>GRANT TABLE ENGINE ON *</query>
                <query>GRANT CLUSTER ON *.*</query>
                <query>GRANT SELECT ON system.*</query>
            </grants>
        </rftbill_setup>
        <rftbill_worker>
            <password from_env="CLICKHOUSE_WORKER_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>default</profile>
            <grants>
                <query>GRANT SELECT, INSERT ON billing*.*</query>
            </grants>
        </rftbill_worker>
        <rftbill_api>
            <password from_env="CLICKHOUSE_API_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>default</profile>
            <grants>
                <query>GRANT SELECT ON billing*.*</query>
            </grants>
        </rftbill_api>
        <rftbill_operator>
            <password from_env="CLICKHOUSE_OPERATOR_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>default</profile>
            <grants>
                <query>GRANT SELECT, INSERT ON billing*.*</query>
            </grants>
        </rftbill_operator>
        <rftbill_finance>
            <password from_env="CLICKHOUSE_FINANCE_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>reader</profile>
            <grants>
                <query>GRANT SELECT ON billing*.*</query>
            </grants>
        </rftbill_finance>
        <rftbill_grafana>
            <password from_env="CLICKHOUSE_GRAFANA_PASSWORD"/>
            <networks><ip>::/0</ip></networks>
            <profile>reader</profile>
            <grants>
                <query>GRANT SELECT ON billing*.*</query>
            </grants>
        </rftbill_grafana>
    </users>
</clickhouse>
